"""A model's price at one provider, and the cost of a call at that price."""

import functools
import time
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from operator import attrgetter

from msgspec import Struct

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
_parts_of = attrgetter("unknown_input", "unknown_output", *(part for parts in _PARTS.values() for part in parts))
_NO_RATES = Rates(0, 0, 0, 0, 0)


class Cost(Struct, frozen=True, order=True):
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
    def prices_tokens(self) -> bool:
        return self.table(0) is not None

    @functools.cached_property
    def charges_for_writes(self) -> bool:
        rates = self.rates(0)
        return rates.cache_write > rates.input

    def rates(self, input_tokens: int) -> Rates:
        """The standard rates for text. They are zero for a model that is billed by another unit."""
        table = self.table(input_tokens)
        return table.for_text if table else _NO_RATES

    def table(self, input_tokens: int, terms: Terms = STANDARD_TERMS, at: float | None = None) -> RateTable | None:
        """None if tokens have no price. Without a time, the rates are those of today's peak hours."""
        band = self.band_starts[bisect_left(self.band_starts, input_tokens, 1) - 1]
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
        has_units = usage.images or usage.characters or usage.seconds
        if table and not (has_units or usage.tool_uses or self._has_request_fee):
            picos, is_guess = _token_cost(table, usage)
            return Cost(picos, self.is_provisional or (is_guess and not self.is_own))
        fee = self.tool_fees(usage.tool_uses, search_size)
        if has_units:
            priced = table is not None
            units = max(fees.unit_fees(entry, self._sized, usage, tokens_priced=priced) for entry in self._entries)
            fee = fees.total([fee, units])
        elif table is None and not fee.usd:
            return None
        picos, is_guess = _token_cost(table, usage) if table else (0, False)
        return Cost(picos + to_picos(fee.usd), self.is_provisional or fee.is_guess or (is_guess and not self.is_own))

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


def _token_cost(table: RateTable, usage: Usage) -> tuple[int, bool]:
    """Picodollars, and whether a rate is a guess."""
    picos, is_guess, has_parts = 0, False, any(_parts_of(usage))
    for whole in _PARTS:
        if count := getattr(usage, whole):
            picos += count * table.picos[whole]
            is_guess |= whole in table.guessed
            if has_parts:
                surcharge, is_guessed = _surcharge(table, usage, whole, count)
                picos += surcharge
                is_guess |= is_guessed
    return picos, is_guess


def _surcharge(table: RateTable, usage: Usage, whole: str, left: int) -> tuple[int, bool]:
    """What the parts of one kind of token cost above that kind's own rate. `left` is the number of all of them."""
    picos, is_guess, rate = 0, False, table.picos[whole]
    for part in _PARTS[whole]:
        if count := min(getattr(usage, part), left):
            picos += count * (table.picos[part] - rate)
            is_guess |= part in table.guessed
            left -= count
    if unknown := min(getattr(usage, f"unknown_{whole}", 0), left):
        listed = [part for part in _PARTS[whole] if part not in table.guessed]
        return picos + unknown * (max(table.picos[kind] for kind in (whole, *listed)) - rate), True
    return picos, is_guess
