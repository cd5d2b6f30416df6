"""What a request asks to be billed for, and what a reply says was billed."""

from msgspec import Struct


class BillingOptions(Struct, frozen=True, omit_defaults=True):
    """The settings of a request that change its price."""

    tier: str = ""


class Usage(Struct, frozen=True, omit_defaults=True):
    """Tokens as they were billed. The four kinds are disjoint."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    long_cache_write: int = 0
    """The part of `cache_write` that is kept for an hour, at a higher price."""
    model: str = ""
    """Set where this part of the bill is for another model than the request's."""
    audio_input: int = 0
    """The part of `input` that is audio. The next three are parts of `input` and `cache_read` in the same way."""
    image_input: int = 0
    video_input: int = 0
    audio_cache_read: int = 0
    audio_output: int = 0
    """The part of `output` that is audio. The next two are parts of it too."""
    image_output: int = 0
    reasoning: int = 0
    tool_uses: dict[str, int] = {}
    """How often the provider ran each of its own tools, such as `web_search`."""
    tier: str = ""
    """The service tier, where the reply names one."""

    @property
    def all_input(self) -> int:
        return self.input + self.cache_read + self.cache_write
