"""The user's own prices."""

from typing import Annotated

from pydantic import Field

from checkrein.budget.prices.price_map import Entry
from checkrein.validation import Section

Dollars = Annotated[float, Field(ge=0, le=1e9)]


class PriceSettings(Section):
    """What a model costs. These rates hold at every tier, speed and region."""

    input: Dollars
    """USD per million tokens."""
    output: Dollars
    """USD per million tokens."""
    cache_read: Dollars | None = None
    """Default: the price of input."""
    cache_write: Dollars | None = None
    """Default: the price of input."""
    image: Dollars | None = None
    """USD per image made."""
    characters: Dollars | None = None
    """USD per million characters spoken."""
    minute: Dollars | None = None
    """USD per minute of audio."""
    search: Dollars | None = None
    """USD per web search. Default: the listed fee."""

    def as_entry(self) -> Entry:
        fields = {
            "input_cost_per_token": (self.input, 1e6),
            "output_cost_per_token": (self.output, 1e6),
            "cache_read_input_token_cost": (self.cache_read, 1e6),
            "cache_creation_input_token_cost": (self.cache_write, 1e6),
            "output_cost_per_image": (self.image, 1),
            "input_cost_per_character": (self.characters, 1e6),
            "input_cost_per_second": (self.minute, 60),
            "search_context_cost_per_query": (self.search, 1),
        }
        return {name: usd / units for name, (usd, units) in fields.items() if usd is not None}
