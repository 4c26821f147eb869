"""The service's log: one line for each event, with the id of the call that caused it."""

import json
import logging
import re
from contextvars import ContextVar
from typing import Any, Literal

from toolcrib.core import times
from toolcrib.core.secrets import redact

Format = Literal["text", "json"]
Level = Literal["debug", "info", "warning", "error"]

current_call: ContextVar[str | None] = ContextVar("current_call", default=None)
"""Set while an action runs, so that whatever it logs, through any logger, names its call."""

_PLAIN = re.compile(r"[\w.:/@+-]+", re.ASCII)
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def configuration(format: Format = "text", level: Level = "info") -> dict[str, Any]:
    """For `logging.config.dictConfig`. Libraries stay at warnings: httpx would log each URL."""
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"line": {"()": JsonLines if format == "json" else TextLines}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "line"}},
        "root": {"handlers": ["stderr"], "level": "ERROR" if level == "error" else "WARNING"},
        "loggers": {"toolcrib": {"level": level.upper()}},
    }


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(self.event(record))

    def event(self, record: logging.LogRecord) -> dict[str, Any]:
        """A record adds fields of its own with `extra={"fields": {...}}`."""
        event = {
            "time": times.iso(int(record.created * times.SECOND)),
            "level": record.levelname,
            "logger": record.name,
            "pid": record.process,
            "message": redact(record.getMessage()),
            "call_id": current_call.get(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            event["exception"] = redact(self.formatException(record.exc_info))
        return {name: value for name, value in event.items() if value is not None}


class TextLines(JsonLines):
    """The message, then `name=value` pairs. No text from outside can start a line of its own."""

    def format(self, record: logging.LogRecord) -> str:
        event = self.event(record)
        del event["logger"], event["pid"]
        trace = event.pop("exception", "").splitlines()
        head = [event.pop("time"), event.pop("level"), _escaped(event.pop("message").rstrip())]
        line = " ".join(head + [f"{name}={_value(value)}" for name, value in event.items()])
        return "\n    ".join([line, *map(_escaped, trace)])


def _value(value: Any) -> str:
    return value if isinstance(value, str) and _PLAIN.fullmatch(value) else json.dumps(value)


def _escaped(text: str) -> str:
    return _CONTROL.sub(lambda char: ascii(char[0])[1:-1], text)
