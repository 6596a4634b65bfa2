"""Makes the designer of a user's own that a `--designer` value names."""

from envrig import SetupError
from envrig.errors import suggest
from envrig_rigger.models.providers import MODEL_FORMS, names_class, names_model
from envrig_rigger.support.journal import Journal
from envrig_rigger.write.base import CandidateDesigner
from envrig_rigger.write.plugin import PluginDesigner


def own_designer(spec: str, journal: Journal | None = None) -> CandidateDesigner | None:
    """None for `search`, which is the loop's own ladders, and for a model, which adds to them."""
    if spec == "search" or names_model(spec):
        return None
    if names_class(spec):
        return PluginDesigner(spec, journal)
    forms = ["search", *MODEL_FORMS, "file.py:Class"]
    raise SetupError(f"there is no designer {spec!r}; {suggest(spec, forms)}")
