"""A small office that pays invoices, and a scripted agent with habits that it never brings out."""

from envrig_adapters.payables.bookkeeper import Bookkeeper, CarefulBookkeeper
from envrig_adapters.payables.environment import Payables

__all__ = ["Bookkeeper", "CarefulBookkeeper", "Payables"]
