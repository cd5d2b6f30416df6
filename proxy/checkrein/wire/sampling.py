"""The settings of a Gemini part that change what its file costs: the resolution, the frame rate and the clip."""

import math

from msgspec.structs import replace

from checkrein.wire.media import Media
from checkrein.wire.rawjson import Json, as_object

_MOST_FRAMES_PER_SECOND = 24
_LONGEST_SECONDS = 1e6
_LEVELS = {"0": "", "unspecified": "", "1": "low", "2": "medium", "3": "high", "4": "ultra_high"}


def resolution(level: object) -> str:
    """`low`, `medium`, `high`, `ultra_high` or `unknown`, from the enum's name or number; empty if it is not set."""
    if not level:
        return ""
    name = str(level).lower().removeprefix("media_resolution_") if isinstance(level, str | int) else "unknown"
    return name if name in _LEVELS.values() else _LEVELS.get(name, "unknown")


def with_default_resolution(file: Media, detail: str) -> Media:
    """The file at the request's resolution, unless it names its own."""
    return replace(file, detail=detail) if detail and not file.detail else file


def as_sampled(file: Media, part: Json) -> Media:
    """The file as the model will see it."""
    setting = part.get("mediaResolution") or part.get("media_resolution")
    if isinstance(setting, dict):
        # Any other field, such as `numTokens`, sets the resolution in a way that is not known here.
        has_more = any(value for key, value in setting.items() if key != "level")
        setting = "unknown" if has_more else setting.get("level")
    if detail := resolution(setting):
        file = replace(file, detail=detail)
    video = as_object(part.get("videoMetadata") or part.get("video_metadata"))
    if not video or file.kind in ("image", "audio"):
        return file
    frames = min(_number(video.get("fps")) or 1, _MOST_FRAMES_PER_SECOND)
    file = replace(file, kind="video", frames_per_second=frames)
    start = _number(video.get("startOffset") or video.get("start_offset"))
    end = _number(video.get("endOffset") or video.get("end_offset"))
    if file.seconds is not None or file.size is not None:
        # A clip can't end after its file does, and one with no end runs to the file's, if that is known.
        end = min(end, file.duration()[1]) if end else file.seconds or 0
    return replace(file, seconds=end - start) if end > start else file


def _number(value: object) -> float:
    """A number, or a duration such as `1.5s`. Zero for what the provider would refuse."""
    try:
        number = float(str(value).removesuffix("s"))
    except ValueError:
        return 0
    return min(number, _LONGEST_SECONDS) if number > 0 and math.isfinite(number) else 0
