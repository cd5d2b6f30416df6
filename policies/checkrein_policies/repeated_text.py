"""Recognises a reply that has fallen into saying one short phrase over and over."""

import re

from checkrein import count_tokens

_LONGEST_PHRASE = 400
_SAMPLE = 1_000
_FENCE = re.compile(r"^ *```", re.MULTILINE)
_TAG = re.compile(r"^ *<(?!think|thought|reason)([A-Za-z_][\w:-]*)[^<>\n]{0,200}>", re.MULTILINE)


def repeated_phrase(text: str, tokens: int) -> str | None:
    """The phrase, if the text's last `tokens` tokens are nothing but it. One changed character ends a repetition."""
    if len(text) < 2 * _LONGEST_PHRASE:
        return None
    end = text[-_LONGEST_PHRASE:]
    found = text.rfind(end, len(text) - 2 * _LONGEST_PHRASE, len(text) - 1)
    if found < 0:
        return None
    period = len(text) - _LONGEST_PHRASE - found
    sample = text[-_SAMPLE:]
    length = tokens * len(sample) // max(count_tokens(sample), 1)
    if length + period > len(text) or text[-length:] != text[-length - period : -period]:
        return None
    return text[-period:]


def ends_inside_an_action(text: str) -> bool:
    """Whether a code block or a tag is open. That is how an agent with no tools is given a call's arguments."""
    if len(_FENCE.findall(text)) % 2:
        return True
    opened = {tag[1]: tag.end() for tag in _TAG.finditer(text)}
    return any(text.find(f"</{name}", at) < 0 for name, at in opened.items())
