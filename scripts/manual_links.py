"""A hook of MkDocs, which turns a link to a file outside the manual into that file's path."""

import logging
import re
from pathlib import Path
from typing import Any

_ROOT = Path(__file__).resolve().parents[1]
_LINK_UP = re.compile(r"\[([^][]+)\]\((\.\./[^)#]+)[^)]*\)")
log = logging.getLogger("mkdocs.hooks.links")


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    def as_path(link: re.Match[str]) -> str:
        text, target = link[1], (Path(page.file.abs_src_path).parent / link[2]).resolve()
        if target.is_relative_to(_ROOT / "docs"):
            return link[0]
        path = target.relative_to(_ROOT).as_posix()
        if not target.exists():
            log.warning("%s links to %s, which does not exist", page.file.src_uri, path)
        return f"`{path}`" if path.endswith(text.strip("`")) else f"{text} (`{path}`)"

    return _LINK_UP.sub(as_path, markdown)
