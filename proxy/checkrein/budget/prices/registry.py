"""What a model costs: from `prices`, else from LiteLLM's map. Money is whole picodollars, so that sums are exact."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from checkrein.budget.prices.providers import Provider
from checkrein.budget.prices.settings import PriceSettings
from checkrein.store.money import to_picos
from checkrein.store.records import Charge
from checkrein.tokens.bundled import bundled_file
from checkrein.wire.usage import BillingOptions, Usage

_ABOVE = re.compile(r"input_cost_per_token_above_(\d+)k_tokens")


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
class ModelInfo:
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


@dataclass(frozen=True)
class Quote:
    """The most that a call may be billed at, for its reservation."""

    rates: Rates
    fees: int = 0
    """Picodollars for the call as a whole, such as those of the provider's own tools."""
    writes_unasked: bool = False
    """Whether the provider may bill a cache write that the request didn't ask for."""


class ModelRegistry:
    def __init__(self, own: Mapping[str, PriceSettings]) -> None:
        self._own = {name: Rates.per_million(**dict(price)) for name, price in own.items()}
        self._known = functools.lru_cache(1_024)(self._look_up)

    def model_info(self, model: str, tier: str = "") -> ModelInfo:
        return self._known(model, tier if tier in ("priority", "flex") else "")

    def info(self, model: str, provider: Provider) -> ModelInfo:
        return self.model_info(model)

    def quote(self, model: str, provider: Provider, options: BillingOptions, input_tokens: int) -> Quote | None:
        """None if the model has no price."""
        price = self.model_info(model, options.tier).price
        return Quote(price.rates(input_tokens)) if price else None

    def charge(
        self, model: str, provider: Provider, options: BillingOptions, bill: Sequence[Usage], at: float
    ) -> Charge:
        """What one call cost, if it began at that time."""
        charge = Charge(calls=1)
        for usage in bill:
            charge.add(Charge(usage.input, usage.cache_read, usage.cache_write, usage.output))
            tier = usage.tier or options.tier
            own = self.model_info(usage.model, tier).price if usage.model else None
            if price := own or self.model_info(model, tier).price:
                charge.picos += price.cost(usage)
            else:
                charge.unpriced = 1
        return charge

    def _look_up(self, model: str, tier: str) -> ModelInfo:
        entries = load_price_map()
        name = next((name for name in _names(model) if name in entries), "")
        entry: dict[str, Any] = msgspec.json.decode(entries[name]) if name else {}
        return ModelInfo(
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
