"""What a driver is asked to do, the tool that it offers, and how it reports back.

A driver runs in its framework's own environment, so this file uses the standard library alone.
"""

import json
import os
import sys
import traceback
from pathlib import Path

_asked = json.loads(sys.argv[1])
URL = _asked["url"] or os.environ["OPENAI_BASE_URL"]
MODE, STREAM = _asked["mode"], _asked["stream"]
MODEL = "gpt-4o-mini"
KEY = "dummy-key"
MAX_STEPS = 40  # beyond every stop under test, so that a framework's own cap is never what ends a run
_lookups = []


def lookup(city: str) -> str:
    """Look up the weather in a city.

    Args:
        city: The city's name.
    """
    _lookups.append(city)
    if len(_lookups) <= _asked["failures"]:
        raise ConnectionError(f"the weather station in {city} is unplugged")
    return f"It is sunny in {city}."


def play(ask):
    """Give `ask` each thing that the person says, and report its answers."""
    report = {"answers": [], "lookups": _lookups, "error": None, "status": None}
    try:
        for words in _asked["say"]:
            report["answers"].append(str(ask(words)))
    except Exception as error:
        report["error"] = traceback.format_exc()
        while error and not report["status"]:
            report["status"], error = getattr(error, "status_code", None), error.__cause__
    Path(_asked["report"]).write_text(json.dumps(report))
