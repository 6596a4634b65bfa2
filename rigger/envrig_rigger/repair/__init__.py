"""Repair: finds the smallest edit of a failure that the verifier accepts."""
