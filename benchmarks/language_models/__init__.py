"""Whether envrig improves a real language model: by a skill file, and by training."""
