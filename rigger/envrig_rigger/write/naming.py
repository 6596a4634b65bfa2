"""Makes the designer that a `--designer` value names."""

import contextlib
from collections.abc import AsyncIterator

from envrig import SetupError
from envrig.errors import suggest
from envrig_rigger.models.providers import MODEL_FORMS, names_class, names_model
from envrig_rigger.options import RigOptions
from envrig_rigger.support.journal import Journal
from envrig_rigger.write.base import CandidateDesigner
from envrig_rigger.write.plugin import PluginDesigner


@contextlib.asynccontextmanager
async def open_designer(
    options: RigOptions, journal: Journal | None = None
) -> AsyncIterator[CandidateDesigner | None]:
    """None for `search`, which is the loop's own ladders. The others journal their answers."""
    if options.designer == "search":
        yield None
        return
    async with contextlib.aclosing(_designer(options, journal)) as designer:
        yield designer


def _designer(options: RigOptions, journal: Journal | None) -> CandidateDesigner:
    spec, chat = options.designer, options.designer_chat
    if names_model(spec):
        from envrig_rigger.models.client import ModelClient
        from envrig_rigger.write.chat.designer import ChatDesigner

        return ChatDesigner(ModelClient.named(spec, chat.model), chat, journal)
    if names_class(spec):
        return PluginDesigner(spec, journal)
    forms = ["search", *MODEL_FORMS, "file.py:Class"]
    raise SetupError(f"there is no designer {spec!r}; {suggest(spec, forms)}")
