"""Rigging during training, from the rollouts that a trainer makes anyway."""
