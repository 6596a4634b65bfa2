"""Writes a harness, or a file that holds some, as YAML, as a person would."""

import io
import json
from collections.abc import Callable
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.representer import RoundTripRepresenter

from envrig.harness.document import HarnessError
from envrig.harness.load import load_text
from envrig.harness.schema import HarnessSpec


class _Representer(RoundTripRepresenter):
    """Writes long texts as blocks, and each action on one line."""

    def represent_text(self, text: str) -> Any:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)

    def represent_fields(self, fields: dict[str, Any]) -> Any:
        is_action = fields.keys() == {"tool", "args"}
        return self.represent_mapping("tag:yaml.org,2002:map", fields, flow_style=is_action or None)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Representer.add_representer(str, _Representer.represent_text)
_Representer.add_representer(dict, _Representer.represent_fields)


def harness_text(content: dict[str, Any]) -> str:
    wanted = HarnessSpec.model_validate(content).digest()
    return readable_text(content, lambda text: load_text(text, "").digest == wanted)


def readable_text(content: dict[str, Any], reads_back: Callable[[str], bool]) -> str:
    """`reads_back` tells whether a text means just this content. It may raise HarnessError."""
    yaml, stream = YAML(), io.StringIO()
    yaml.Representer, yaml.default_flow_style, yaml.width = _Representer, None, 1000
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(content, stream)
    try:
        exact = reads_back(stream.getvalue())
    except HarnessError:
        exact = False
    # A YAML block cannot hold every character. JSON, which is YAML too, can.
    return stream.getvalue() if exact else json.dumps(content, indent=2) + "\n"
