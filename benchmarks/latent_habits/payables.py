"""The demo's office, whose tools answer in JSON."""

from envrig_adapters.payables import CarefulBookkeeper, Payables
from latent_habits.operators import suite_of

SUITE = suite_of(Payables, CarefulBookkeeper, __name__)
