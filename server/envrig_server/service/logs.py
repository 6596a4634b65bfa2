"""How a serving process logs. Its settings are variables, so that its children share them."""

import contextvars
import datetime
import json
import logging
import os

from envrig_common.terminal import PrintableFormatter

episode_id = contextvars.ContextVar("episode_id", default="")
"""The episode that the running call concerns."""


def configure() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if os.environ.get("ENVRIG_LOG_FORMAT") == "json" else _Text())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    levels, wanted = logging.getLevelNamesMapping(), os.environ.get("ENVRIG_LOG_LEVEL", "")
    logging.getLogger("envrig_server").setLevel(levels.get(wanted.upper(), logging.WARNING))


def fields(**values: object) -> dict[str, object]:
    """Wraps values as the `extra` of a log call, so that both formats show them."""
    return {"fields": values}


def _fields_of(record: logging.LogRecord) -> dict[str, object]:
    known = {"episode_id": episode_id.get(), **getattr(record, "fields", {})}
    return {key: value for key, value in known.items() if value not in ("", None)}


class _Text(PrintableFormatter):
    """Formats a record as one line for people, with its fields as `key=value`."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        pairs = (f" {key}={json.dumps(value)}" for key, value in _fields_of(record).items())
        return f"{self.formatTime(record)} {record.levelname} {record.message}{''.join(pairs)}"


class _Json(logging.Formatter):
    """Formats a record as one line of JSON."""

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
        line = {
            "time": moment.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **_fields_of(record),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)
