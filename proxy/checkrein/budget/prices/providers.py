"""Whose prices apply to an upstream."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct


class Provider(Struct, frozen=True):
    """The party that bills an upstream's calls."""

    name: str = ""
    """As LiteLLM's map has it. Empty if it is not known."""
    is_local: bool = False
    """Whether the upstream is on this machine or a private network."""


def provider_of(named: str | None, url: str | None, litellm: Mapping[str, Any] | None) -> Provider:
    return Provider(named or "")
