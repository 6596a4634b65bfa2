"""Trouble that real tools cause, each kind written once for any task of any environment."""
