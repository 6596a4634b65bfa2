"""A hook of MkDocs, which turns a link to a file outside the manual into that file's path."""

import logging
import re
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).parents[1]
_LINK_OUT = re.compile(r"\[([^][]+)\]\(\.\./([^)#]+)[^)]*\)")
log = logging.getLogger("mkdocs.hooks.links")


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    def as_path(link: re.Match[str]) -> str:
        text, path = link.groups()
        if not (_ROOT / path).exists():
            log.warning("%s links to %s, which does not exist", page.file.src_uri, path)
        return f"`{path}`" if path.endswith(text.strip("`")) else f"{text} (`{path}`)"

    return _LINK_OUT.sub(as_path, markdown)
