"""The URL of a model call, after the base URL."""

import re
from collections.abc import Collection, Sequence
from urllib.parse import quote, unquote_plus

from msgspec import Struct

VERSION = re.compile(r"v\d+(?:(?:alpha|beta)\d*)?")
"""A segment of a path that names an API's version."""


class Endpoint(Struct, frozen=True):
    """Where a call goes. The empty one stands for an API's usual path."""

    path: str = ""
    query: str = ""
    """It may hold a key, so it is never logged or stored."""
    model: str = ""
    """Set where the path names the model."""
    stream: bool | None = None
    """Set where the path says whether to stream."""

    def __repr__(self) -> str:
        return f"Endpoint({self.path!r}, model={self.model!r}, stream={self.stream})"


def quote_path(segments: Sequence[str]) -> str:
    return quote("/" + "/".join(segments), "/:@+,=")


def query_values(query: str, names: Collection[str]) -> list[str]:
    pairs = (pair.partition("=") for pair in query.split("&"))
    return [unquote_plus(value) for name, _, value in pairs if unquote_plus(name) in names]


def without_parameters(query: str, names: Collection[str]) -> str:
    """The other parameters keep their order and spelling."""
    return "&".join(pair for pair in query.split("&") if unquote_plus(pair.partition("=")[0]) not in names)


def join_paths(base_path: str, path: str) -> str:
    """Appends a request's path to that of an upstream's `url`, without saying twice what both of them say.

    `/openai/v1` and `/openai/v1/responses` give `/openai/v1/responses`. A path that has a version of its own, or names
    an Azure deployment, replaces the version at the end of the base: `/v1` and `/v1beta/models` give `/v1beta/models`.
    """
    base, segments = base_path.rstrip("/").split("/"), path.split("/")[1:]
    names_version = any(map(VERSION.fullmatch, segments[:2])) or segments[:2] == ["openai", "deployments"]
    candidates = [base]
    if VERSION.fullmatch(base[-1]):
        candidates.append(base[:-1])
    prefix = len(segments) - (2 if path.endswith("/chat/completions") else 1)
    for candidate in candidates:
        for shared in range(min(len(candidate) - 1, prefix), 0, -1):
            if candidate[-shared:] == segments[:shared]:
                return "/".join(candidate[:-shared]) + path
    return "/".join(candidates[-1] if names_version else base) + path
