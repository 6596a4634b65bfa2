"""Checks the operator's steering, and puts it before the curricula."""
