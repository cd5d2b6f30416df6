"""What is billed by another unit than the token: uses of the provider's tools, images, characters and seconds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from checkrein.budget.prices.price_map import Entry, as_price, provider_in
from checkrein.wire.rawjson import as_object
from checkrein.wire.usage import Usage

# Published fees that the map doesn't give for each model, in USD per use. 0 is for a tool that costs only its tokens.
_TOOL_FEES = {
    "file_search": 0.0025,
    "code_interpreter": 0.03,
    "search_source": 0.025,
    **dict.fromkeys(("web_fetch", "mcp", "tool_search", "clock", "video_read", "video_metadata", "url_context"), 0),
}
_SEARCH_FEES = {"openai": 0.01, "anthropic": 0.01}
_TOOL_FIELDS = {
    "web_search": "search_context_cost_per_query",
    "google_maps": "google_maps_grounding_cost_per_query",
    "code_interpreter": "code_interpreter_cost_per_session",
}
_PER_IMAGE = ("output_cost_per_image", "input_cost_per_image")
_PER_IMAGE_BY_SIZE = {
    f"output_cost_per_image_{size}": side for size, side in (("1K", 1024), ("2K", 2048), ("4K", 4096))
}
_PER_PIXEL = ("output_cost_per_pixel", "input_cost_per_pixel")
_PER_CHARACTER = ("input_cost_per_character", "output_cost_per_character")
_PER_SECOND = ("input_cost_per_second", "output_cost_per_second", "input_cost_per_audio_per_second", "cost_per_second")
_PER_REQUEST = ("input_cost_per_request", "input_cost_per_query")
UNIT_FIELDS = frozenset({*_PER_IMAGE, *_PER_IMAGE_BY_SIZE, *_PER_PIXEL, *_PER_CHARACTER, *_PER_SECOND, *_PER_REQUEST})
FEE_FIELDS = UNIT_FIELDS | {*_TOOL_FIELDS.values(), "web_search_billing_unit"}

# Cautious figures for what an entry doesn't price, in USD.
UNLISTED_TOOL_FEE = 0.035
_UNLISTED_IMAGE = 0.25
_UNLISTED_CHARACTER = 0.0003
_UNLISTED_SECOND = 0.001
_SLOW_SPEECH = 10
"""Characters a second."""
_LARGE_IMAGE = (1792, 1024)


class Fee(NamedTuple):
    """An amount in USD, and whether it rests on a cautious guess."""

    usd: float
    is_guess: bool = False


def total(fees: Sequence[Fee]) -> Fee:
    return Fee(sum(fee.usd for fee in fees), any(fee.is_guess for fee in fees))


def tool_fees(entry: Entry, uses: Mapping[str, int], search_size: str) -> Fee:
    """Also the fee that a few models have for each request."""
    fees = [_tool_fee(entry, tool, count, search_size) for tool, count in uses.items() if count]
    return total([*fees, Fee(_first(entry, _PER_REQUEST) or 0)])


def _tool_fee(entry: Entry, tool: str, count: int, search_size: str) -> Fee:
    listed = entry.get(_TOOL_FIELDS.get(tool, ""))
    if by_size := as_object(listed):
        dearest = max(as_price(usd) or 0 for usd in by_size.values())
        listed = by_size.get(f"search_context_size_{search_size or 'medium'}", dearest)
    usd = as_price(listed)
    if usd is None and tool == "web_search":
        usd = _SEARCH_FEES.get(provider_in(entry))
    if usd is None:
        return Fee(count * _TOOL_FEES.get(tool, UNLISTED_TOOL_FEE), tool not in _TOOL_FEES)
    is_gemini = provider_in(entry) in ("gemini", "vertex_ai") and "anthropic" not in entry["litellm_provider"]
    is_per_prompt = entry.get("web_search_billing_unit", "per_prompt" if is_gemini else "") == "per_prompt"
    return Fee(usd if is_per_prompt else count * usd)


def unit_fees(entry: Entry, sized: Mapping[str, Entry], usage: Usage, *, tokens_priced: bool) -> Fee:
    """`sized` has the map's entries for one size or quality of this model, such as `high/1024-x-1536/gpt-image-1`."""
    # A model may be listed both ways, such as by the minute and by the token. It is billed only once.
    by_tokens = tokens_priced and bool(usage.output or usage.audio_input)
    if by_tokens and "litellm_provider" in entry:
        return Fee(0)
    per_character, per_second = _first(entry, _PER_CHARACTER), _first(entry, _PER_SECOND)
    fees = []
    if usage.images and not (by_tokens and _first(entry, _PER_IMAGE) is None):
        each = _image_fee(entry, sized, usage)
        fees.append(Fee(usage.images * each.usd, each.is_guess))
    if usage.characters and per_character is not None:
        fees.append(Fee(usage.characters * per_character))
    elif usage.seconds and per_second is not None:
        fees.append(Fee(usage.seconds * per_second))
    elif usage.characters and not by_tokens:
        fees.append(Fee(usage.characters * (per_second / _SLOW_SPEECH if per_second else _UNLISTED_CHARACTER), True))
    elif usage.seconds and not by_tokens:
        fees.append(Fee(usage.seconds * _UNLISTED_SECOND, True))
    return total(fees)


def _image_fee(entry: Entry, sized: Mapping[str, Entry], usage: Usage) -> Fee:
    asked = _dimensions(usage.image_size)
    quality = usage.image_quality if usage.image_quality != "auto" else ""
    fitting = []
    for key, variant in sized.items():
        parts = key.split("/")
        size = next(filter(None, map(_dimensions, parts)), None)
        if (not asked or size == asked) and (not quality or quality in parts):
            fitting.append(_per_image(variant, size))
    if listed := [usd for usd in fitting if usd is not None]:
        return Fee(max(listed), is_guess=len(set(listed)) > 1)
    usd = _per_image(entry, asked)
    return Fee(_UNLISTED_IMAGE, True) if usd is None else Fee(usd)


def _per_image(entry: Entry, size: tuple[int, int] | None) -> float | None:
    width, height = size or _LARGE_IMAGE
    classes = [name for name, side in _PER_IMAGE_BY_SIZE.items() if width * height <= side * side * 1.1]
    if (usd := _first(entry, (*classes[:1], *_PER_IMAGE))) is not None:
        return usd
    per_pixel = max(as_price(entry.get(name)) or 0 for name in _PER_PIXEL)
    return per_pixel * width * height or None


def _dimensions(size: str) -> tuple[int, int] | None:
    width, _, height = size.replace("-x-", "x").partition("x")
    return (int(width), int(height)) if width.isdecimal() and height.isdecimal() and len(size) < 16 else None


def _first(entry: Entry, names: Sequence[str]) -> float | None:
    """The first price above zero: an entry that bills by one field often has 0 in its twin."""
    prices = [usd for name in names if (usd := as_price(entry.get(name))) is not None]
    return next(filter(None, prices), 0) if prices else None
