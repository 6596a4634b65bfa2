"""An action that cannot be carried out."""


class Mistake(Exception):
    """Its message goes to the agent."""
