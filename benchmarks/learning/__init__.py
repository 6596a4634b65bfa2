"""The experiments of benchmarks/results/training.md, with their settings and finished runs."""
