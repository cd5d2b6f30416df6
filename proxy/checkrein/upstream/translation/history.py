"""Fits a chat request's messages to what its provider accepts."""

from checkrein.upstream.translation.allowed import Json

UNSIGNED_REASONING = "reasoning_content"

_SYSTEM_ROLES = ("system", "developer")
# These take system messages in any number and place, or LiteLLM moves them to the API's own field.
_ANY_SYSTEM_MESSAGES = frozenset({"openai", "azure", "anthropic", "bedrock", "gemini", "vertex_ai"})
# These refuse a thought that they did not sign, or the field itself.
_NO_UNSIGNED_REASONING = _ANY_SYSTEM_MESSAGES | {"groq", "cerebras", "mistral"}


def fit_history(messages: list[Json], provider: str, *, is_translated: bool) -> list[Json]:
    """`provider` is empty for an unknown server. `is_translated` is false where the client itself wrote chat."""
    if is_translated and provider in _NO_UNSIGNED_REASONING:
        for message in messages:
            message.pop(UNSIGNED_REASONING, None)
    return messages if provider in _ANY_SYSTEM_MESSAGES else _with_one_system_message(messages)


def _with_one_system_message(messages: list[Json]) -> list[Json]:
    """Many chat templates, such as Qwen's, refuse a system message anywhere but first.

    The opening ones are joined. A later one keeps its place, so that the prompt cache holds, as the user's words. It
    joins a user message beside it, since other templates insist that the roles alternate.
    """
    fitted: list[Json] = []
    follows_system = False
    for message in messages:
        is_system = message["role"] in _SYSTEM_ROLES
        if is_system:
            is_opening = all(earlier["role"] == "system" for earlier in fitted)
            message = message | {"role": "system" if is_opening else "user"}
        if fitted and (is_system or follows_system) and fitted[-1]["role"] == message["role"]:
            fitted[-1] = _joined(fitted[-1], message)
        else:
            fitted.append(message)
        follows_system = is_system
    return fitted


def _joined(first: Json, second: Json) -> Json:
    parts = [*_parts(first), *_parts(second)]
    is_plain = all(part.keys() == {"type", "text"} for part in parts)
    return {"role": first["role"], "content": "\n\n".join(part["text"] for part in parts) if is_plain else parts}


def _parts(message: Json) -> list[Json]:
    content = message.get("content") or []
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else list(content)
    if parts and "cache_control" in message:
        parts[-1] = parts[-1] | {"cache_control": message["cache_control"]}
    return parts
