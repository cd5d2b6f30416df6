"""The URL of a model call, after the base URL."""

from msgspec import Struct


class Endpoint(Struct, frozen=True):
    """Where a call goes. The empty one stands for an API's usual path."""

    path: str = ""
    query: str = ""
    model: str = ""
    """Set where the path names the model."""
    stream: bool | None = None
    """Set where the path says whether to stream."""
