"""The allow-list: all of a request that reaches LiteLLM, at every depth. A field not declared here is left out.

LiteLLM takes its own arguments (`api_base`, `mock_response`, ...) in the same call as the request's, calls MCP tools
itself and downloads URLs, so a deny-list would be out of date with its next release.
"""

import re
from typing import Annotated, Any, Literal, NoReturn

import msgspec
from msgspec import Meta

from checkrein.errors import bad_request

Json = dict[str, Any]

_DATA_URL = re.compile(r"data:[\w.+-]+/[\w.+-]+;base64,[\w+/=\s-]*", re.ASCII)
_Limit = Annotated[int, Meta(ge=1)]


def refuse(what: str, mend: str = "Leave it out, or use a `url:` upstream.") -> NoReturn:
    raise bad_request(f"A `litellm:` upstream can't take {what}. {mend}", "not_translatable")


def kind_of(value: object) -> str:
    """Names a part of a request in an error."""
    kind = value.get("type", value.get("role")) if isinstance(value, dict) else None
    return f"of type {kind[:60]!r} in this form" if isinstance(kind, str) else "in this form"


def list_of(value: object, name: str) -> list[Any]:
    if value is not None and not isinstance(value, list):
        raise bad_request(f"`{name}` must be a list.")
    return value or []


def _require_inline(url: str | None) -> None:
    # LiteLLM would download anything else, from inside the proxy's network or with the provider's credentials.
    if url is None or not _DATA_URL.fullmatch(url):
        refuse("an image or a file by its URL or id", "Send its content, as base64 with a media type.")


class _Fields(msgspec.Struct, omit_defaults=True):
    pass


class _CacheMark(_Fields):
    type: Literal["ephemeral"]
    ttl: Literal["5m", "1h"] | None = None


class _Part(_Fields, tag_field="type", kw_only=True):
    cache_control: _CacheMark | None = None


class _Text(_Part, tag="text"):
    text: str


class _ImageSource(_Fields):
    url: str
    detail: str | None = None


class _Image(_Part, tag="image_url"):
    image_url: _ImageSource | str

    def __post_init__(self) -> None:
        _require_inline(self.image_url if isinstance(self.image_url, str) else self.image_url.url)


class _FileSource(_Fields):
    file_data: str | None = None
    filename: str | None = None


class _File(_Part, tag="file"):
    file: _FileSource

    def __post_init__(self) -> None:
        _require_inline(self.file.file_data)


class _AudioSource(_Fields):
    data: str
    format: str


class _Audio(_Part, tag="input_audio"):
    input_audio: _AudioSource

    def __post_init__(self) -> None:
        _require_inline(f"data:audio/{self.input_audio.format};base64,{self.input_audio.data}")


class _Thought(_Fields, tag_field="type", tag="thinking"):
    thinking: str
    signature: str | None = None


class _RedactedThought(_Fields, tag_field="type", tag="redacted_thinking"):
    data: str


class _Invocation(_Fields):
    name: str
    arguments: str


class _Call(_Fields, tag_field="type", tag="function"):
    id: str
    function: _Invocation
    cache_control: _CacheMark | None = None


class _Message(_Fields):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_Text | _Image | _File | _Audio] | None = None
    name: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    thinking_blocks: list[_Thought | _RedactedThought] | None = None
    reasoning_content: str | None = None
    cache_control: _CacheMark | None = None


class _Function(_Fields):
    name: str
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class _Tool(_Fields, tag_field="type", tag="function"):
    function: _Function
    cache_control: _CacheMark | None = None


class _Name(_Fields):
    name: str


class _ChosenTool(_Fields, tag_field="type", tag="function"):
    function: _Name


class _Schema(_Fields):
    name: str
    schema: Json | None = None
    description: str | None = None
    strict: bool | None = None


class _Format(_Fields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _Schema | None = None


class _Thinking(_Fields):
    type: Literal["enabled", "disabled", "adaptive"]
    budget_tokens: int | None = None


class _Chat(_Fields):
    messages: list[_Message]
    tools: list[_Tool] | None = None
    tool_choice: Literal["auto", "none", "required"] | _ChosenTool | None = None
    parallel_tool_calls: bool | None = None
    response_format: _Format | None = None
    max_tokens: _Limit | None = None
    max_completion_tokens: _Limit | None = None
    n: _Limit | None = None
    stop: str | list[str] | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    logit_bias: dict[str, int] | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    verbosity: Literal["low", "medium", "high"] | None = None
    thinking: _Thinking | None = None


class _Embedding(_Fields):
    input: str | list[str | int | list[int]]
    dimensions: _Limit | None = None


def chat_fields(request: Json) -> Json:
    for name in ("functions", "web_search_options", "audio"):
        if request.get(name) is not None:
            refuse(f"`{name}`")
    for tool in list_of(request.get("tools"), "tools"):
        if not isinstance(tool, dict) or tool.get("type", "function") != "function":
            refuse(f"a tool {kind_of(tool)}")
    fields = _keep(request, _Chat)
    if fields.get("n") == 1:
        del fields["n"]
    if fields.get("response_format") == {"type": "text"}:
        del fields["response_format"]
    if not fields.get("tools"):
        for name in ("tools", "tool_choice", "parallel_tool_calls"):
            fields.pop(name, None)
    return fields


def drop_cache_marks(fields: Json) -> None:
    for holder in (*fields["messages"], *fields.get("tools", ())):
        parts = holder["content"] if isinstance(holder.get("content"), list) else []
        for marked in (holder, *parts, *holder.get("tool_calls", ())):
            marked.pop("cache_control", None)


def embedding_fields(request: Json) -> Json:
    fields = _keep(request, _Embedding)
    texts = [fields["input"]] if isinstance(fields["input"], str) else fields["input"]
    # To multimodal models these are no texts: LiteLLM has them read with the provider's credentials.
    if any(isinstance(text, str) and re.search(r"(gs|s3)://|^files/|^https://\S+/files/", text) for text in texts):
        refuse("a stored file's address as the input of an embedding")
    return fields


def _keep(request: Json, shape: type[_Fields]) -> Json:
    try:
        fields: Json = msgspec.to_builtins(msgspec.convert(request, shape))
    except (msgspec.ValidationError, UnicodeError) as error:
        refuse("this request", f"As translated: {error}.")
    return fields
