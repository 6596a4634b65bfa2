"""Environments that were written for other interfaces, as in `gymnasium:ID`."""
