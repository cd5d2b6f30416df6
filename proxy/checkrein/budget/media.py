"""How many tokens a model makes of an image, a document or a sound."""

from collections.abc import Iterable

from msgspec import Struct

from checkrein.wire.media import Media

_TYPICAL_IMAGE = 1_600


class MediaTokens(Struct, frozen=True):
    """`cautious` is above `likely` where a file's size, or the model's rule for it, is not known."""

    likely: int = 0
    cautious: int = 0


def media_tokens(media: Iterable[Media], model: str) -> MediaTokens:
    tokens = _TYPICAL_IMAGE * len(list(media))
    return MediaTokens(tokens, tokens)
