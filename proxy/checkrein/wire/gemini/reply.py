"""A reply of Gemini's API. A stream's events have the same shape as a whole reply, so one class reads both."""

import secrets
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from checkrein.errors import ProxyError
from checkrein.wire.api import EventKind, StreamReader
from checkrein.wire.gemini.contents import SKIP_SIGNATURE, function_call, is_text
from checkrein.wire.gemini.partial_args import add_piece
from checkrein.wire.gemini.protojson import get, repeated, spellings
from checkrein.wire.rawjson import Json, as_count, as_name, as_object, as_objects, as_text, dumps_text, loads
from checkrein.wire.unknown_output import as_call
from checkrein.wire.usage import Usage
from checkrein.wire.views import ParsedResponse, RawToolCall, SyntheticResponse

# Older clients ask for enums as numbers.
_CUT = ("MAX_TOKENS", 2)
_UNFINISHED = (None, "", "FINISH_REASON_UNSPECIFIED", 0)
_MODALITIES = {2: "IMAGE", 3: "VIDEO", 4: "AUDIO"}
_VERTEX_TIERS = {"ON_DEMAND_PRIORITY": "priority", "ON_DEMAND_FLEX": "flex"}
# The lists in `groundingMetadata`, and the tool whose fee each query has.
_QUERIES = {"webSearchQueries": "web_search", "imageSearchQueries": "web_search", "retrievalQueries": "retrieval"}
# A part has one kind of data, and any fields that describe it. Beside text and calls, these ask nothing of the client:
# the provider itself runs `executableCode` and `toolCall`.
_HARMLESS_DATA = spellings(
    "inlineData", "fileData", "executableCode", "codeExecutionResult", "functionResponse", "toolCall", "toolResponse"
)
_TEXT_CALLS_AND_METADATA = spellings(
    "text",
    "functionCall",
    "thought",
    "thoughtSignature",
    "mediaResolution",
    "mediaProcessing",
    "audioTranscription",
    *(f"{of}Metadata" for of in ("part", "video", "audio", "image", "speech", "document", "spreadsheet")),
)
_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    408: "DEADLINE_EXCEEDED",
    413: "INVALID_ARGUMENT",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def _by_modality(usage: Json, *names: str) -> Counter[str]:
    tokens: Counter[str] = Counter()
    for detail in (detail for name in names for detail in as_objects(get(usage, name))):
        modality = detail.get("modality")
        name = _MODALITIES.get(modality, "") if isinstance(modality, int) else as_text(modality)
        tokens[name] += as_count(get(detail, "tokenCount")) or 0
    return tokens


def bill_of(usage: Json) -> tuple[Usage, ...]:
    """Reads `usageMetadata`, which leaves out counts that are zero."""

    def tokens(kind: str) -> int:
        return as_count(get(usage, f"{kind}TokenCount")) or 0

    prompt = tokens("prompt") + tokens("toolUsePrompt")
    output = max(tokens("candidates") + tokens("thoughts"), tokens("total") - prompt)
    if not prompt and not output:
        return ()
    cached = min(tokens("cachedContent"), prompt)
    from_cache = _by_modality(usage, "cacheTokensDetails")
    fresh = _by_modality(usage, "promptTokensDetails", "toolUsePromptTokensDetails") - from_cache
    written = _by_modality(usage, "candidatesTokensDetails")
    return (
        Usage(
            input=prompt - cached,
            cache_read=cached,
            output=output,
            audio_input=fresh["AUDIO"],
            image_input=fresh["IMAGE"],
            video_input=fresh["VIDEO"],
            audio_cache_read=from_cache["AUDIO"],
            image_cache_read=from_cache["IMAGE"],
            video_output=written["VIDEO"],
            audio_output=written["AUDIO"],
            image_output=written["IMAGE"],
            reasoning=tokens("thoughts"),
            tier=as_name(get(usage, "serviceTier")).lower()
            or _VERTEX_TIERS.get(as_text(get(usage, "trafficType")), ""),
        ),
    )


def _unknown_in(part: Json) -> list[RawToolCall]:
    """For a part with no text and no call. Beside data of a known kind, an unknown field only describes that data."""
    data = {key: value for key, value in part.items() if key not in _TEXT_CALLS_AND_METADATA and value is not None}
    if not _HARMLESS_DATA.isdisjoint(data):
        return []
    return [as_call(key, value if isinstance(value, dict) else {"input": value}) for key, value in data.items()]


class Reader(StreamReader):
    """Adds up the events of a reply. The first candidate is the answer; the others count as output that is billed."""

    def __init__(self) -> None:
        self._id = ""
        self._model = ""
        self._texts: list[str] = []
        self._other: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[RawToolCall] = []
        self._unknown: list[RawToolCall] = []
        self._partial_arguments: dict[int, Json] = {}
        self._reasons: dict[int, object] = {}
        """Why each candidate ended; None while it goes on."""
        self._queries: set[tuple[str, int, str]] = set()
        """Each with the name of its list, and its candidate."""
        self._used_maps: set[int] = set()
        self._usage: Json = {}
        self._usage_is_current = False

    def take_text(self, chunk: bytes) -> bool:
        return False  # Events are few and long, and each has usage, so none can be passed on unread.

    def take(self, data: Json) -> EventKind:
        if data.get("error"):
            return EventKind.ERROR
        self._id = as_name(get(data, "responseId")) or self._id
        self._model = as_name(get(data, "modelVersion")) or self._model
        kinds: set[EventKind] = set()
        for place, candidate in enumerate(as_objects(data.get("candidates"))):
            kinds |= self._take_candidate(candidate, as_count(candidate.get("index")) or place)
        is_blocked = bool(get(as_object(get(data, "promptFeedback")), "blockReason"))
        self.finished |= is_blocked
        if self._reasons:
            self.finished = None not in self._reasons.values()
        # Each event's usage is the total so far. It is out of date once more output comes without a new one.
        if bill_of(usage := as_object(get(data, "usageMetadata"))):
            self._usage, self._usage_is_current = usage, True
        elif kinds:
            self._usage_is_current = False
        self.usage_is_final = self.finished and self._usage_is_current
        if self.finished:
            return EventKind.LAST
        return EventKind.ACTION if EventKind.ACTION in kinds else EventKind.TEXT if kinds else EventKind.OPENING

    def _take_candidate(self, candidate: Json, index: int) -> set[EventKind]:
        reason = get(candidate, "finishReason")
        self._reasons[index] = self._reasons.get(index) if reason in _UNFINISHED else reason
        grounding = as_object(get(candidate, "groundingMetadata"))
        if any("maps" in source for source in as_objects(get(grounding, "groundingChunks"))):
            self._used_maps.add(index)
        for name in _QUERIES if grounding else ():
            if isinstance(queries := get(grounding, name), list):
                self._queries.update((name, index, query) for query in map(as_text, queries) if query)
        kinds = set()
        for part in repeated(as_object(candidate.get("content")).get("parts")):
            if isinstance(part.get("text"), str):
                (self._texts if index == 0 and is_text(part) else self._other).append(part["text"])
                if index == 0 and not is_text(part):
                    self._reasoning.append(part["text"])
                if part["text"]:
                    kinds.add(EventKind.TEXT)
                if len(part) == 1:
                    continue
            else:
                kinds.add(EventKind.ACTION)
            if call := function_call(part):
                kinds.add(EventKind.ACTION)
                if index == 0:
                    self._take_call(call, as_objects(get(get(part, "functionCall"), "partialArgs")))
                else:
                    self._other.append(call.arguments)
            elif code := get(part, "executableCode"):
                self._other.append(as_text(as_object(code).get("code")))
            elif index == 0 and not as_text(part.get("text")) and (unknown := _unknown_in(part)):
                kinds.add(EventKind.ACTION)
                self._unknown += unknown
        return kinds

    def _take_call(self, call: RawToolCall, pieces: list[Json]) -> None:
        """On request, Vertex streams a call's arguments in further parts, which have no name."""
        if call.name or not self._calls:
            self._calls.append(call)
        if pieces:
            place = len(self._calls) - 1
            if place not in self._partial_arguments:
                self._partial_arguments[place] = as_object(loads(self._calls[place].arguments.encode(errors="replace")))
            for piece in pieces:
                add_piece(self._partial_arguments[place], piece)

    def parsed(self) -> ParsedResponse:
        calls = list(self._calls)
        for place, arguments in self._partial_arguments.items():
            calls[place] = RawToolCall(calls[place].id, calls[place].name, dumps_text(arguments))
        uses = {"google_maps": len(self._used_maps)} if self._used_maps else {}
        for name, _, _ in self._queries:
            uses[_QUERIES[name]] = uses.get(_QUERIES[name], 0) + 1
        return ParsedResponse(
            id=self._id,
            text="".join(self._texts),
            tool_calls=tuple(calls),
            other_output="".join(self._other),
            reasoning="".join(self._reasoning),
            cut=any(reason in _CUT for reason in self._reasons.values()),
            bill=tuple(replace(part, tool_uses=uses, served_model=self._model) for part in bill_of(self._usage)),
            unknown=tuple(self._unknown),
        )


def read(body: Json) -> ParsedResponse:
    reader = Reader()
    reader.take(body)
    return reader.parsed()


def write(written: SyntheticResponse) -> Json:
    parts: list[Json] = [{"text": written.text}] if written.text or not written.action else []
    if action := written.action:
        call = {"id": action.id, "name": action.name, "args": loads(action.arguments.encode())}
        parts.append({"functionCall": call, "thoughtSignature": SKIP_SIGNATURE})
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": "STOP", "index": 0}],
        "usageMetadata": {
            "promptTokenCount": written.input_tokens,
            "candidatesTokenCount": written.output_tokens,
            "totalTokenCount": written.input_tokens + written.output_tokens,
        },
        "modelVersion": written.model,
        "responseId": secrets.token_urlsafe(16),
    }


def continuation(sent: Sequence[Json], fresh: Sequence[Json]) -> list[Json]:
    """Events stand alone, so the fresh ones can follow as they are, under the id that the client has seen."""
    known = next((event["responseId"] for event in sent if "responseId" in event), None)
    return [{**event, "responseId": known} if known and "candidates" in event else event for event in fresh]


def error_body(error: ProxyError) -> Json:
    """Google's `code` is the HTTP status, so the proxy's own code goes where Google puts its reasons."""
    status = _STATUSES.get(error.status, "INTERNAL" if error.status >= 500 else "FAILED_PRECONDITION")
    info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": error.code, "domain": "checkrein"}
    return {"error": {"code": error.status, "message": error.message, "status": status, "details": [info]}}
