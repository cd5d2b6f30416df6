"""A model's price at one provider, and the cost of a call at that price."""

import functools
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from checkrein.budget.prices import fees
from checkrein.budget.prices.price_map import Entry, as_price
from checkrein.budget.prices.rates import (
    Rates,
    RateTable,
    Terms,
    band_starts,
    has_token_rates,
    in_force,
    rate_table,
    varies_with_time,
)
from checkrein.store.money import to_picos
from checkrein.wire.usage import Usage

STANDARD_TERMS = Terms()
_MOST_TABLES = 32
# The kinds of token that are counted within another, but may have a rate of their own.
_PARTS = {
    "input": ("audio_input", "image_input", "video_input"),
    "cache_read": ("audio_cache_read", "image_cache_read"),
    "cache_write": ("long_cache_write",),
    "output": ("audio_output", "image_output", "video_output", "reasoning"),
    "citations": (),
}


class Cost(NamedTuple):
    """An amount in picodollars, and whether it rests on a cautious guess."""

    picos: int
    is_guess: bool


def is_priced(entry: Entry) -> bool:
    return has_token_rates(entry) or any(as_price(entry.get(name)) for name in fees.UNIT_FIELDS)


class Price:
    """One entry of a price list; or several, such as a whole family's, of which the dearest rate of each kind holds."""

    def __init__(
        self,
        source: str,
        entries: Sequence[Entry],
        *,
        is_provisional: bool = False,
        is_own: bool = False,
        sized: Mapping[str, Entry] | None = None,
    ) -> None:
        self.source = source
        """Where it comes from, in words for the user."""
        self.is_provisional = is_provisional
        """Whether it is borrowed from another model or provider."""
        self.is_own = is_own
        """Whether it is from the user's `prices`, which hold whatever the tier, speed, region or medium."""
        self.band_starts = sorted({0, *(start for entry in entries for start in band_starts(entry))})
        """The sizes of input past which the rates change."""
        self._entries = entries
        self._sized = sized or {}
        self._varies = any(map(varies_with_time, entries))
        self._tables: dict[tuple[int, Terms, int, bool], RateTable | None] = {}

    @functools.cached_property
    def is_zero(self) -> bool:
        table = self.table(self.band_starts[-1] + 1)
        has_fee = any(as_price(entry.get(name)) for entry in self._entries for name in fees.UNIT_FIELDS)
        return table is not None and not any(table.picos.values()) and not has_fee

    @functools.cached_property
    def charges_for_writes(self) -> bool:
        rates = self.rates(0)
        return rates.cache_write > rates.input

    def rates(self, input_tokens: int) -> Rates:
        """The standard rates for text. They are zero for a model that is billed by another unit."""
        table = self.table(input_tokens)
        return Rates(*(table.picos[kind] if table else 0 for kind in Rates.__dataclass_fields__))

    def table(self, input_tokens: int, terms: Terms = STANDARD_TERMS, at: float | None = None) -> RateTable | None:
        """None if tokens have no price. Without a time, the rates are those of today's peak hours."""
        band = max(start for start in self.band_starts if start < max(input_tokens, 1))
        moment = time.time() if at is None else at
        key = (band, terms, int(moment // 60) if self._varies else 0, at is None)
        if key not in self._tables:
            if len(self._tables) >= _MOST_TABLES:
                self._tables.clear()
            entries = [in_force(entry, moment, off_peak=at is not None) for entry in self._entries]
            self._tables[key] = self._flat_table() if self.is_own else _dearest(entries, band + 1, terms)
        return self._tables[key]

    def cost(
        self, usage: Usage, terms: Terms = STANDARD_TERMS, at: float | None = None, search_size: str = ""
    ) -> Cost | None:
        """None if all that was used is tokens, and they have no price."""
        if self.is_zero:
            return Cost(0, False)
        table = self.table(usage.all_input, terms, at)
        fee = self.tool_fees(usage.tool_uses, search_size)
        if usage.images or usage.characters or usage.seconds:
            priced = table is not None
            units = max(fees.unit_fees(entry, self._sized, usage, tokens_priced=priced) for entry in self._entries)
            fee = fees.total([fee, units])
        elif table is None and not fee.usd:
            return None
        tokens = _token_cost(table, usage) if table else Cost(0, False)
        is_guess = self.is_provisional or fee.is_guess or (tokens.is_guess and not self.is_own)
        return Cost(tokens.picos + to_picos(fee.usd), is_guess)

    def tool_fees(self, uses: Mapping[str, int], search_size: str = "") -> fees.Fee:
        if self.is_zero or not (uses or self._has_request_fee):
            return fees.Fee(0)
        each = [fees.tool_fees(entry, uses, search_size) for entry in self._entries]
        return max([fee for fee in each if not fee.is_guess] or each)

    @functools.cached_property
    def _has_request_fee(self) -> bool:
        return any(fees.tool_fees(entry, {}, "").usd for entry in self._entries)

    def _flat_table(self) -> RateTable | None:
        table = rate_table(self._entries[0], 0, STANDARD_TERMS)
        if table is None:
            return None
        parts = {part: table.picos[whole] for whole, parts in _PARTS.items() for part in parts}
        return RateTable({**table.picos, **parts}, frozenset())


def _dearest(entries: Sequence[Entry], input_tokens: int, terms: Terms) -> RateTable | None:
    tables = [table for entry in entries if (table := rate_table(entry, input_tokens, terms))]
    if len(tables) < 2:
        return next(iter(tables), None)
    picos = {kind: max(table.picos[kind] for table in tables) for kind in tables[0].picos}
    return RateTable(picos, frozenset().union(*(table.guessed for table in tables)))


def _token_cost(table: RateTable, usage: Usage) -> Cost:
    picos, is_guess = 0, False
    for whole, parts in _PARTS.items():
        left = getattr(usage, whole)
        if not left:
            continue
        is_guess |= whole in table.guessed
        for part in parts:
            if count := min(getattr(usage, part), left):
                picos += count * table.picos[part]
                is_guess |= part in table.guessed
                left -= count
        if unknown := min(getattr(usage, f"unknown_{whole}", 0), left):
            listed = [part for part in parts if part not in table.guessed]
            picos += unknown * max(table.picos[kind] for kind in (whole, *listed))
            is_guess = True
            left -= unknown
        picos += left * table.picos[whole]
    return Cost(picos, is_guess)
