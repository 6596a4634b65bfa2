"""How many perturbations the tau benchmarks allow, given only their reference actions."""
