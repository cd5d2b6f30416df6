"""How many tokens a model makes of an image, a document, a sound or a video, by its provider's published rule.

OpenAI counts an image in tiles of 512 pixels or in patches of 32, Claude in patches of 28, and Gemini in tiles of 768
or at a flat rate. A PDF is its text and an image of each page. For a model that has no row in `_RULES`, the likely
figure is a common rule's, and the cautious one is the dearest of all.
"""

import math
import re
from collections.abc import Callable, Iterable
from functools import lru_cache, partial

from msgspec import Struct

from checkrein.wire.media import Media

_Pixels = tuple[int, int]
_ImageRule = Callable[[_Pixels, str], int]

# What is assumed where a size is not known: the likely value, then the cautious one, or the dearest shapes.
_IMAGES = ((1_024, 1_024), (8_000, 3_000), (5_500, 5_500), (3_072, 384))
_PAGE_IMAGES = ((1_275, 1_650), (1_654, 2_339))  # Letter at 150 dpi and A4 at 200; providers don't say.
_PAGES = (3, 100)
_PAGE_TEXT = (600, 2_000)
_BYTES_PER_PAGE = (50_000, 500)

_MOST_PATCHES = 30_000
# The resolutions that cost no more than Gemini's default. One that is not known counts as the dearest.
_UP_TO_DEFAULT = ("", "auto", "low", "medium")


class MediaTokens(Struct, frozen=True):
    """`cautious` is above `likely` where a file's size, or the model's rule for it, is not known."""

    likely: int = 0
    cautious: int = 0
    audio: int = 0
    """The part of `likely` that is sound, which has its own price."""
    cautious_audio: int = 0
    """The same part of `cautious`."""


def _shrunk(pixels: _Pixels, scale: float) -> _Pixels:
    scale = min(scale, 1)
    return max(round(pixels[0] * scale), 1), max(round(pixels[1] * scale), 1)


def _squares(pixels: _Pixels, side: int) -> int:
    return math.ceil(pixels[0] / side) * math.ceil(pixels[1] / side)


def _tiles(base: int, per_tile: int, pixels: _Pixels, detail: str) -> int:
    if detail == "low":
        return base
    pixels = _shrunk(pixels, 2_048 / max(pixels))
    return base + per_tile * _squares(_shrunk(pixels, 768 / min(pixels)), 512)


def _patches(factor: float, longest: int, most: int, pixels: _Pixels, detail: str) -> int:
    return math.ceil(factor * min(_squares(_shrunk(pixels, longest / max(pixels)), 32), most))


def _patches_by_detail(default: str, most: int, pixels: _Pixels, detail: str) -> int:
    """From gpt-5.4 on. `most` is the number of patches at the detail `original`."""
    detail = default if detail in ("", "auto") else detail
    if detail == "low":
        return _patches(1.2, 512 if default == "original" else 2_048, 6_144, pixels, detail)
    return _patches(1.2, 65_535, 2_500 if detail == "high" else most, pixels, detail)


def _claude(longest: int, most: int, pixels: _Pixels, detail: str) -> int:
    return min(_squares(_shrunk(pixels, longest / max(pixels)), 28), most)


def _gemini_tiles(pixels: _Pixels, detail: str) -> int:
    if max(pixels) <= 384:
        return 258
    pixels = _shrunk(pixels, 3_072 / max(pixels))
    return 258 * _squares(pixels, min(max(int(min(pixels) / 1.5), 256), 768))


def _gemini_flat(pixels: _Pixels, detail: str) -> int:
    return 1_120 if detail.lower() in (*_UP_TO_DEFAULT, "high") else 2_240


class _Rule(Struct, frozen=True):
    image: _ImageRule
    audio_per_second: int = 10
    page: tuple[int, int] | None = None
    """Gemini's likely and cautious flat rate for a page, which covers its text."""
    video_frame: tuple[int, int] = (263, 263)
    """Likely and cautious. Gemini 3 has one rate by default, and another at high resolution."""


# The first pattern that is found in the model's name decides.
_RULES = {
    r"gpt-4o-mini": _Rule(partial(_tiles, 2_833, 5_667)),
    r"gpt-4\.1-mini": _Rule(partial(_patches, 1.62, 2_048, 6_144)),
    r"gpt-5-mini": _Rule(partial(_patches, 1.62, 65_535, 1_536)),
    r"gpt-(4\.1|5)-nano": _Rule(partial(_patches, 2.46, 65_535, 1_536)),
    r"\bo4-mini": _Rule(partial(_patches, 1.72, 65_535, 1_536)),
    r"gpt-(4o|4\.[15]|4-turbo|audio|realtime)": _Rule(partial(_tiles, 85, 170)),
    r"gpt-5(\.1)?(?![.\d])": _Rule(partial(_tiles, 70, 140)),
    r"\bo[13]\b": _Rule(partial(_tiles, 75, 150)),
    r"computer-use-preview$": _Rule(partial(_tiles, 65, 129)),
    r"gpt-5\.[23]\b": _Rule(partial(_patches, 1.2, 2_048, 6_144)),
    r"gpt-5\.4\b": _Rule(partial(_patches_by_detail, "high", 10_000)),
    r"gpt-5\.5\b": _Rule(partial(_patches_by_detail, "original", 10_000)),
    r"gpt-(5\.6|6)\b": _Rule(partial(_patches_by_detail, "original", _MOST_PATCHES)),
    r"claude-(3|4\b|[a-z]+-4(?![.-]([7-9]|\d\d)\b))": _Rule(partial(_claude, 1_568, 1_568)),
    r"claude": _Rule(partial(_claude, 2_576, 4_784)),
    r"gemini-[12]\b": _Rule(_gemini_tiles, 32, (258, 258)),
    r"gemini": _Rule(_gemini_flat, 32, (560, 1_120), video_frame=(70, 280)),
}
_COMMON_RULE = _Rule(partial(_claude, 2_576, 4_784), 32)


@lru_cache(maxsize=256)
def _rule_for(model: str) -> _Rule | None:
    return next((rule for pattern, rule in _RULES.items() if re.search(pattern, model.lower())), None)


def media_tokens(media: Iterable[Media], model: str) -> MediaTokens:
    """The input tokens of these files on this model. `cautious` may be more than the model's context holds."""
    likely = cautious = audio = cautious_audio = 0
    for file in media:
        tokens = _file_tokens(file, _rule_for(model))
        likely += tokens.likely
        cautious += tokens.cautious
        audio += tokens.audio
        cautious_audio += tokens.cautious_audio
    return MediaTokens(likely=likely, cautious=cautious, audio=audio, cautious_audio=cautious_audio)


@lru_cache(maxsize=1_024)
def _file_tokens(file: Media, rule: _Rule | None) -> MediaTokens:
    if rule is None:
        common = _file_tokens(file, _COMMON_RULE)
        dearest = max(_file_tokens(file, each).cautious for each in _RULES.values())
        return MediaTokens(common.likely, max(dearest, common.cautious), common.audio, common.cautious_audio)
    if file.kind == "image":
        sizes = [rule.image(pixels, file.detail) for pixels in ([file.pixels] if file.pixels else _IMAGES)]
        return MediaTokens(sizes[0], max(sizes))
    if file.kind == "document":
        return _document_tokens(file, rule)
    sound = [math.ceil(seconds * rule.audio_per_second) for seconds in file.duration()]
    rates = _at_resolution(rule.video_frame, file) if file.kind == "video" else (0, 0)
    frames = [math.ceil(seconds * file.frames_per_second) for seconds in file.duration()]
    return MediaTokens(sound[0] + frames[0] * rates[0], sound[1] + frames[1] * rates[1], *sound)


def _at_resolution(rates: tuple[int, int], file: Media) -> tuple[int, int]:
    """The cautious rate is that of a high resolution, so it is also the likely one where that may be asked for."""
    return rates if file.detail.lower() in _UP_TO_DEFAULT else (rates[1], rates[1])


def _document_tokens(file: Media, rule: _Rule) -> MediaTokens:
    if file.pages is not None:
        pages = [file.pages, file.pages]
    elif file.size is not None:
        pages = [math.ceil(file.size / size) for size in _BYTES_PER_PAGE]
    else:
        pages = list(_PAGES)
    if rule.page and file.pages != 0:
        likely, cautious = _at_resolution(rule.page, file)
        return MediaTokens(pages[0] * likely, pages[1] * cautious)
    likely_text = pages[0] * _PAGE_TEXT[0] if file.text_tokens is None else file.text_tokens
    most_text = pages[1] * _PAGE_TEXT[1] if file.most_text_tokens is None else file.most_text_tokens
    images = [rule.image(pixels, file.detail) for pixels in _PAGE_IMAGES]
    return MediaTokens(likely_text + pages[0] * images[0], most_text + pages[1] * max(images))
