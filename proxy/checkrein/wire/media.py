"""Images, documents and sound in a message, sized from the files themselves."""

from typing import Literal

from msgspec import Struct


class Media(Struct, frozen=True):
    """One file. What it costs depends on the model, so this holds only its size."""

    kind: Literal["image", "document", "audio", "video"]
