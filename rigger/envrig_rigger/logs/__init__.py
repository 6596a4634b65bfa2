"""Reads the logs of agents that envrig did not run."""
