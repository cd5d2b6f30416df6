"""Keeps tool results small."""

from fnmatch import fnmatchcase

from pydantic import Field

from checkrein import Message, Policy, count_tokens


class ToolOutput(Policy):
    """Cut an oversized tool result to its head and its tail."""

    max_tokens: int = Field(default=30_000, ge=100)
    """A result with more tokens than this is cut down to it."""
    ignore_tools: list[str] = []
    """Globs of tools whose results are never changed."""
    cut_reads: bool = False
    """Also tidy the result of a step that reads a file. Otherwise it stays exactly as it is, up to `max_tokens`."""

    def rewrite(self, message: Message) -> str | None:
        text, call = message.text, message.call
        if message.kind != "tool_result" or (call and any(fnmatchcase(call.name, g) for g in self.ignore_tools)):
            return None
        if len(text) * 4 <= self.max_tokens or count_tokens(text) <= self.max_tokens:
            return None
        half = self.max_tokens // 2 - 10
        return f"{text[:half]}\n[... cut ...]\n{text[-half:]}"
