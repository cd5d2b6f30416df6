"""Log lines, as text or JSON. A line is an event's name and its fields, so outside text can't pose as a line."""

import json
import logging
import re
import sys
from datetime import UTC, datetime

_logger = logging.getLogger("checkrein")
_PLAIN = re.compile(r"[\w./:#@+-]+", re.ASCII)


def log(level: int, event: str, *, error: BaseException | None = None, **fields: object) -> None:
    _logger.log(level, event, extra={"fields": fields}, exc_info=error)


def is_verbose() -> bool:
    return _logger.isEnabledFor(logging.DEBUG)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {key: value for key, value in getattr(record, "fields", {}).items() if value is not None}
        trace = self.formatException(record.exc_info) if record.exc_info else None
        if self._as_json:
            head = {"time": moment, "level": record.levelname.lower(), "event": record.getMessage()}
            return json.dumps({**head, **fields, **({"trace": trace} if trace else {})}, default=str)
        words = [f"{key}={_quoted(value)}" for key, value in fields.items()]
        line = " ".join([moment, record.levelname, printable(record.getMessage()), *words])
        return "\n    ".join([line, *map(printable, trace.splitlines())]) if trace else line


def printable(text: str) -> str:
    """Keeps line breaks and escape codes in outside text from acting on a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _quoted(value: object) -> str:
    text = str(value)
    return text if _PLAIN.fullmatch(text) else printable(json.dumps(text, ensure_ascii=False))


def set_up_logging(form: str, level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(form == "json"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    _logger.setLevel(level.upper())
