"""Trainers that drive a proxy. Each module here needs its own trainer installed, and no other."""
