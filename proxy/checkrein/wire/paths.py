"""The routes that are not model calls, told apart under the prefixes that providers and gateways give them."""

import enum
import re

# Only known prefixes go: by its end alone, `/vector_stores/ID/files`, which is billed, would pass for `/files`.
_PREFIX = re.compile(
    r"(?:(?:/[^/]+){0,4}?/v\d+(?:(?:alpha|beta)\d*)?(?=/))?"
    r"(?:/(?:openai|anthropic|api|upload)(?=/))*"
    r"(?:/deployments/(?P<deployment>[^/]+)(?=/))?"
    r"(?:/projects/[^/]+/locations/[^/]+(?=/))?"
    r"(?:/publishers/[^/]+(?=/))?"
)
_GEMINI_EMBEDDING = re.compile(r"/models/(?P<model>[^/:]+):(embedContent|batchEmbedContents)")


class MeteredRoute(enum.Enum):
    """A route beside the model calls whose use can be bounded before it is sent, and measured after."""

    EMBEDDING = enum.auto()
    GEMINI_EMBEDDING = enum.auto()
    COMPLETION = enum.auto()
    COMPACTION = enum.auto()
    IMAGE = enum.auto()
    SPEECH = enum.auto()
    TRANSCRIPTION = enum.auto()


_METERED = {
    "/embeddings": MeteredRoute.EMBEDDING,
    "/completions": MeteredRoute.COMPLETION,
    "/responses/compact": MeteredRoute.COMPACTION,
    "/images/generations": MeteredRoute.IMAGE,
    "/images/edits": MeteredRoute.IMAGE,
    "/images/variations": MeteredRoute.IMAGE,
    "/audio/speech": MeteredRoute.SPEECH,
    "/audio/transcriptions": MeteredRoute.TRANSCRIPTION,
    "/audio/translations": MeteredRoute.TRANSCRIPTION,
}


def _prefix(path: str) -> re.Match[str]:
    found = _PREFIX.match(path)
    assert found is not None, "each part of the pattern is optional"
    return found


def bare_path(path: str) -> str:
    """`/embeddings` for `/openai/deployments/small/embeddings`, `/openai/v1/embeddings` and the like."""
    return path[_prefix(path).end() :].replace("%3A", ":").replace("%3a", ":").rstrip("/")


def metered_route(path: str) -> MeteredRoute | None:
    """What a POST to this path is, if it can be metered."""
    bare = bare_path(path)
    return MeteredRoute.GEMINI_EMBEDDING if _GEMINI_EMBEDDING.fullmatch(bare) else _METERED.get(bare)


def model_in_path(path: str) -> str:
    """Gemini's model or Azure's deployment, or an empty string."""
    found = _GEMINI_EMBEDDING.fullmatch(bare_path(path))
    return found["model"] if found else _prefix(path)["deployment"] or ""
