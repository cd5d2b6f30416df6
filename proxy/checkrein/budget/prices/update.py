"""Checks a new price map, and saves it."""

import importlib.metadata
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import msgspec

from checkrein.budget.prices.price import Price
from checkrein.budget.prices.price_map import NOT_MODELS, SAVED_NAME, SAVED_WITH, PriceMap, as_price, load_price_map


def save_price_map(text: bytes, state_folder: Path) -> PriceMap:
    """Raises ValueError, and keeps what was saved before, unless the list is whole and no older than the bundled."""
    try:
        entries = msgspec.json.decode(text.decode("utf-8-sig"), type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not a whole JSON object of models ({error})") from None
    entries.pop(SAVED_WITH, None)
    for key, entry in entries.items():
        if key not in NOT_MODELS:
            _check_entry(key, entry)
    encoded = msgspec.json.encode({SAVED_WITH: importlib.metadata.version("litellm"), **entries})
    new, bundled = PriceMap(encoded, "the updated map"), load_price_map()
    priced, expected = (sum("input_cost_per_token" in prices.get(key) for key in prices) for prices in (new, bundled))
    if priced < expected / 2:
        raise ValueError(
            f"it prices {priced:,} models, and the installed list {expected:,}, so it is not whole."
            " To price a few models, use `prices` in the configuration"
        )
    if new.latest_date < bundled.latest_date:
        raise ValueError(f"it is older than the installed list, which has models dated up to {bundled.latest_date}")
    state_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=state_folder) as folder:
        draft = Path(folder, SAVED_NAME)
        with draft.open("wb") as file:
            file.write(encoded)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(state_folder / SAVED_NAME)
    return new


def _check_entry(key: str, entry: object) -> None:
    if not isinstance(entry, dict) or not isinstance(entry.get("litellm_provider", ""), str):
        raise ValueError(f'"{key}" is not a model\'s entry')
    for name, value in entry.items():
        is_price = "cost" in name or name.endswith("multiplier")
        if is_price and not isinstance(value, dict | list | None) and as_price(value) is None:
            raise ValueError(f'"{key}" has a `{name}` that is not a price')
    if any(name.endswith("_pricing") for name in entry):
        try:
            Price(key, [entry]).table(0, at=time.time())
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(f'"{key}" has prices by size or time that can\'t be read ({error!r})') from None
