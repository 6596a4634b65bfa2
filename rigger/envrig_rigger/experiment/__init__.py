"""Trains one learner with and without the rigger, and measures it on held-out tasks."""
