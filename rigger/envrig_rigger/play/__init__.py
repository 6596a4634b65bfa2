"""Plays episodes through a proxy: a policy's rollouts, and replays of recorded actions."""
