"""LiteLLM's price map: the copy in its wheel, or a newer one that `checkrein prices update` saved."""

import datetime
import functools
import importlib.metadata
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from checkrein.errors import SetupError
from checkrein.tokens.bundled import bundled_file

Entry = Mapping[str, Any]
"""One model's fields, as the map has them."""

SAVED_NAME = "prices.json"
SAVED_WITH = "checkrein_saved_with_litellm"
NOT_MODELS = ("sample_spec", "fallback_generalizations")
_DATE_IN_NAME = re.compile(r"(?<!\d)(20\d\d)-?(0[1-9]|1[0-2])-?([0-3]\d)(?!\d)")
_SAME_PROVIDER = {
    "azure_text": "azure",
    "bedrock_converse": "bedrock",
    "cohere_chat": "cohere",
    "ollama_chat": "ollama",
    "vertex_ai_beta": "vertex_ai",
}


def canonical_provider(name: str) -> str:
    """The map splits some providers by kind of model, as in `vertex_ai-language-models`."""
    name = name.removeprefix("text-completion-")
    if name.endswith("models"):
        name = name.partition("-")[0]
    return _SAME_PROVIDER.get(name, name)


def provider_in(entry: Entry) -> str:
    return canonical_provider(str(entry.get("litellm_provider", "")))


class _Owner(msgspec.Struct):
    litellm_provider: str = ""


class PriceMap:
    """The entries by their keys. Each is decoded when it is asked for: all of them together take tens of megabytes."""

    def __init__(self, text: bytes, label: str) -> None:
        self.label = label
        self._raw = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
        self.saved_with = msgspec.json.decode(self._raw.pop(SAVED_WITH, msgspec.Raw(b'""')), type=str)
        for name in NOT_MODELS:
            self._raw.pop(name, None)

    def __iter__(self) -> Iterator[str]:
        return iter(self._raw)

    def __len__(self) -> int:
        return len(self._raw)

    def get(self, key: str) -> Entry:
        """Empty if there is none. An alias gives the entry that it stands for."""
        for _ in range(4):
            if key not in self._raw:
                break
            entry: Entry = msgspec.json.decode(self._raw[key], type=dict[str, Any])
            if "alias_of" not in entry:
                return entry
            key = str(entry["alias_of"])
        return {}

    def keys_named(self, name: str) -> list[str]:
        """The keys, at any provider, whose last part is that of this name, in any letter case."""
        return self._by_last_part.get(name.rpartition("/")[2].lower(), [])

    @functools.cached_property
    def _by_last_part(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for key in self._raw:
            index[key.rpartition("/")[2].lower()].append(key)
        return dict(index)

    @functools.cached_property
    def providers(self) -> frozenset[str]:
        decode = msgspec.json.Decoder(_Owner).decode
        return frozenset(canonical_provider(decode(raw).litellm_provider) for raw in self._raw.values()) - {""}

    @functools.cached_property
    def latest_date(self) -> str:
        """The latest date in a model's name. The map has no date of its own, and a file's is that of its copying."""
        today = datetime.datetime.now(datetime.UTC).date().isoformat()
        dates = map("-".join, _DATE_IN_NAME.findall(" ".join(self._raw)))
        return max((date for date in dates if date <= today), default="")


def _read_bundled() -> PriceMap:
    return PriceMap(bundled_file("model_prices_and_context_window_backup.json").read_bytes(), "LiteLLM's map")


_bundled = functools.cache(_read_bundled)


def load_price_map(state_folder: Path | None = None) -> PriceMap:
    """The newer of the bundled map and the one that is saved in that folder."""
    path = state_folder / SAVED_NAME if state_folder else None
    if path is None or not os.path.exists(path):
        return _bundled()
    return _newer(path, path.stat().st_mtime_ns)


@functools.lru_cache(1)
def _newer(path: Path, _modified: int) -> PriceMap:
    try:
        saved = PriceMap(path.read_bytes(), "the updated map")
    except (OSError, ValueError) as error:
        raise SetupError(f"Can't read {path}: {error}. Run `checkrein prices update`, or delete the file.") from None
    bundled = _read_bundled()
    # Between lists of one date, the one that came later wins: the saved one, unless LiteLLM has changed since.
    is_later = saved.saved_with == importlib.metadata.version("litellm")
    return saved if (saved.latest_date, is_later) > (bundled.latest_date, False) else bundled


def as_price(value: object) -> float | None:
    return value if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e9 else None
