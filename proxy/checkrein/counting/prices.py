"""What a model costs: from `prices`, else from LiteLLM's map. Money is whole picodollars, so that sums are exact."""

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from checkrein.counting.bundled import bundled_file
from checkrein.wire.views import Usage

PICOS = 10**12

_ABOVE = re.compile(r"input_cost_per_token_above_(\d+)k_tokens")


def to_picos(usd: float) -> int:
    return round(usd * PICOS)


def to_usd(picos: int) -> float:
    return picos / PICOS


@dataclass(frozen=True)
class Rates:
    """Picodollars per token."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    long_cache_write: int

    @classmethod
    def per_million(cls, input: float, output: float, cache_read: float | None, cache_write: float | None) -> "Rates":
        read, write = (input if price is None else price for price in (cache_read, cache_write))
        return cls(*(to_picos(price / 1e6) for price in (input, output, read, write, write)))


@dataclass(frozen=True)
class Price:
    source: str
    bands: tuple[tuple[int, Rates], ...]
    """The rates for an input past each size, smallest first."""

    @functools.cached_property
    def charges_for_writes(self) -> bool:
        return any(max(rates.cache_write, rates.long_cache_write) > rates.input for _, rates in self.bands)

    def rates(self, input_tokens: int) -> Rates:
        if len(self.bands) == 1:
            return self.bands[0][1]
        return next((rates for above, rates in reversed(self.bands) if input_tokens > above), self.bands[0][1])

    def cost(self, usage: Usage) -> int:
        rates = self.rates(usage.all_input)
        long = min(usage.long_cache_write, usage.cache_write)
        return (
            usage.input * rates.input
            + usage.cache_read * rates.cache_read
            + (usage.cache_write - long) * rates.cache_write
            + long * rates.long_cache_write
            + usage.output * rates.output
        )


@dataclass(frozen=True)
class ModelFacts:
    price: Price | None
    max_output: int | None
    max_input: int | None
    modern: bool
    """Whether it is one of OpenAI's own, which take `max_completion_tokens`."""


@functools.cache
def load_price_map() -> dict[str, msgspec.Raw]:
    raw = bundled_file("model_prices_and_context_window_backup.json").read_bytes()
    entries = msgspec.json.decode(raw, type=dict[str, msgspec.Raw])
    entries.pop("sample_spec", None)
    return entries


class Catalogue:
    def __init__(self, own: Mapping[str, Rates]) -> None:
        self._own = own
        self._known = functools.lru_cache(1_024)(self._look_up)

    def facts(self, model: str, tier: str = "") -> ModelFacts:
        return self._known(model, tier if tier in ("priority", "flex") else "")

    def _look_up(self, model: str, tier: str) -> ModelFacts:
        entries = load_price_map()
        name = next((name for name in _names(model) if name in entries), "")
        entry: dict[str, Any] = msgspec.json.decode(entries[name]) if name else {}
        return ModelFacts(
            self._own_price(model) or _map_price(name, entry, tier),
            _size(entry.get("max_output_tokens")),
            _size(entry.get("max_input_tokens")),
            entry.get("litellm_provider") in ("openai", "azure") or bool(re.match(r"gpt-\d|o\d", model)),
        )

    def _own_price(self, model: str) -> Price | None:
        name = model if model in self._own else next((glob for glob in self._own if fnmatchcase(model, glob)), None)
        return None if name is None else Price(f"prices: {name}", ((0, self._own[name]),))


def _names(model: str) -> Iterator[str]:
    """The name, then the name without each provider prefix, then the names that the map gives to Gemini's API."""
    yield model
    while "/" in model:
        model = model.partition("/")[2]
        yield model
    yield f"gemini/{model}"


def _size(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and value > 0 else None


def _map_price(name: str, entry: dict[str, Any], tier: str) -> Price | None:
    if "tiered_pricing" in entry and all("range" in band for band in entry["tiered_pricing"]):
        bands = [(int(band["range"][0]), _rates({**entry, **band}, "", tier)) for band in entry["tiered_pricing"]]
    else:
        sizes = sorted(int(found[1]) for key in entry if (found := _ABOVE.fullmatch(key)))
        bands = [(size * 1000, _rates(entry, f"_above_{size}k_tokens" if size else "", tier)) for size in (0, *sizes)]
    known = tuple((above, rates) for above, rates in bands if rates is not None)
    return Price(f"LiteLLM's map: {name}", known) if known and len(known) == len(bands) else None


def _rates(entry: dict[str, Any], band: str, tier: str) -> Rates | None:
    def rate(key: str) -> int | None:
        for suffix in (f"{band}_{tier}", band or f"_{tier}", f"_{tier}", ""):
            if isinstance(value := entry.get(key + suffix), int | float):
                return to_picos(value)
        return None

    fresh, output = rate("input_cost_per_token"), rate("output_cost_per_token")
    if output is None and entry.get("mode") == "embedding":
        output = 0
    if fresh is None or output is None:
        return None
    read = rate("cache_read_input_token_cost")
    # The map's 0 here means "no surcharge", not "free".
    write = rate("cache_creation_input_token_cost") or fresh
    return Rates(
        fresh,
        output,
        fresh if read is None else read,
        write,
        rate("cache_creation_input_token_cost_above_1hr") or write,
    )
