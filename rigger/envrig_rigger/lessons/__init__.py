"""Lessons: advice that comes with the task, kept only where paired runs show that it helps."""
