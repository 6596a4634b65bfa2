"""The experiments behind docs/experiments.md, with their settings and their finished runs."""
