"""Finds the data files in LiteLLM's wheel. Importing LiteLLM itself takes seconds and hundreds of megabytes."""

import importlib.util
from pathlib import Path

from checkrein.errors import SetupError


def bundled_file(relative: str) -> Path:
    spec = importlib.util.find_spec("litellm")
    if spec is not None and spec.origin is not None and (path := Path(spec.origin).parent / relative).is_file():
        return path
    raise SetupError(f"litellm's {relative} is missing. Install the version of litellm in requirements.lock.")
