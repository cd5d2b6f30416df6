"""Usage as OpenAI's two APIs, and the servers that copy them, report it."""

from checkrein.wire.rawjson import Json, as_count, as_object
from checkrein.wire.usage import Usage


def openai_bill(usage: Json) -> tuple[Usage, ...]:
    prompt = _first(usage, "prompt_tokens", "input_tokens")
    output = _first(usage, "completion_tokens", "output_tokens")
    total = _first(usage, "total_tokens")
    if not (prompt or output or total):
        return ()  # No call is free of tokens: a server that reports zeros doesn't count.
    if not prompt:
        prompt = max(total - output, 0)
    # Gemini leaves thinking out of the completion, but not out of the total.
    output = max(output, total - prompt)
    details = as_object(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    read = _first(details, "cached_tokens") or _first(usage, "prompt_cache_hit_tokens", "cached_tokens")
    written = _first(details, "cache_write_tokens", "cache_creation_tokens") or _first(
        usage, "cache_creation_input_tokens"
    )
    read = min(read, prompt)
    written = min(written, prompt - read)
    return (Usage(prompt - read - written, read, written, output),)


def _first(values: Json, *names: str) -> int:
    for name in names:
        if name in values and (count := as_count(values[name])):
            return count
    return 0


def merge_usage(known: Json, reported: object) -> None:
    """In a stream, the last value of each field that is not null counts."""
    known.update({name: value for name, value in as_object(reported).items() if value is not None})
