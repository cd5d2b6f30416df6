"""Recorded exchanges and runs. They are public data with licences of their own, so they live beside the checkout."""

import functools
import gzip
import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).resolve().parents[3] / "shared" / "data"


def data_file(name):
    if not (FOLDER / name).is_file():
        pytest.skip(f"the recorded data ({name}) is not beside this checkout")
    return FOLDER / name


@functools.cache
def records(name):
    with gzip.open(data_file(f"{name}.jsonl.gz"), "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
