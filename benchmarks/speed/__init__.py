"""`make bench`: envrig beside OpenEnv, on the same work.

OpenEnv runs in its own venv, on uvicorn with uvloop, with its own client. Each episode steps again
as soon as it has its answer. benchmarks/results/speed.md has the figures.
"""
