"""Does an agent that has plateaued learn under the rigger? `python -m plateau` measures it."""
