"""The user's own prices."""

from typing import Annotated

from pydantic import Field

from checkrein.validation import Section

Dollars = Annotated[float, Field(ge=0, le=1e9)]


class PriceSettings(Section):
    input: Dollars
    """USD per million tokens."""
    output: Dollars
    """USD per million tokens."""
    cache_read: Dollars | None = None
    """Default: the price of input."""
    cache_write: Dollars | None = None
    """Default: the price of input."""
