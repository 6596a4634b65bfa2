"""The rigger: finds an agent's weaknesses, and writes harnesses that train them.

Run it with the `envrig` command. The names in `__all__` are for your own policies, perturbations,
designers and learners, and every other module is private.
"""

from envrig_rigger.certify.plays import Call, Play
from envrig_rigger.certify.survey import Sample, Survey
from envrig_rigger.learner import Learner, TrainingRollout, TrainingStep
from envrig_rigger.observe.routes import Route
from envrig_rigger.perturbations.base import Perturbation, Unfit
from envrig_rigger.plugins import Brief, Designer, Feedback, PlayedRollout, Policy

__all__ = [
    "Brief",
    "Call",
    "Designer",
    "Feedback",
    "Learner",
    "Perturbation",
    "Play",
    "PlayedRollout",
    "Policy",
    "Route",
    "Sample",
    "Survey",
    "TrainingRollout",
    "TrainingStep",
    "Unfit",
]
