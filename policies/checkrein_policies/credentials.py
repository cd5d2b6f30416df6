"""Finds well-known kinds of credential in a text: by their shape, or by the name or the URL that they stand in."""

import re
from collections.abc import Iterator
from itertools import pairwise

_B62 = "[A-Za-z0-9]"
_URL64 = "[A-Za-z0-9_-]"

# Each begins with a literal, which `re` finds about as fast as a search for a string.
_SHAPES = {
    "OpenAI, Anthropic, OpenRouter, DeepSeek and others": rf"sk-(?:[a-z]{{2,8}}-{_URL64}{{20,}}|{_B62}{{20,}})",
    "Stripe": rf"sk_(?:live|test)_{_B62}{{16,}}",
    "Stripe, restricted": rf"rk_(?:live|test)_{_B62}{{16,}}",
    "Stripe, webhook": r"whsec_[A-Za-z0-9+/]{24,}={0,2}",
    "AWS": r"A(?:KI|SI)A[A-Z0-9]{16}(?![A-Za-z0-9])",
    "GitHub": rf"g(?:h[pousr]_{_B62}{{30,}}|ithub_pat_[A-Za-z0-9_]{{40,}})",
    "GitLab": rf"gl(?:pat|dt|rt|ptt|cbt)-{_URL64}{{20,}}(?:\.[0-9a-z]{{2}}\.[0-9a-z]{{9}})?",
    "Google": rf"AIza{_URL64}{{35}}(?!{_B62})",
    "Google, access token": rf"ya29\.(?:c\.)?{_URL64}{{30,}}",
    "Google, OAuth client": rf"GOCSPX-{_URL64}{{24,}}",
    "Slack": r"x(?:ox[abeoprs]|app)-\d[A-Za-z0-9-]{16,}",
    "xAI": rf"xai-{_B62}{{40,}}",
    "Groq": rf"gsk_{_B62}{{40,}}",
    "Hugging Face": rf"hf_{_B62}{{30,}}",
    "Replicate": rf"r8_{_B62}{{35,}}",
    "Perplexity": rf"pplx-{_B62}{{40,}}",
    "LangSmith": r"lsv2_(?:pt|sk)_[a-f0-9_]{32,}",
    "npm": rf"npm_{_B62}{{36,}}",
    "PyPI": rf"pypi-AgE{_URL64}{{40,}}",
    "Docker": rf"dckr_(?:pat|oat)_{_URL64}{{24,}}",
    "SendGrid": rf"SG\.{_URL64}{{20,24}}\.{_URL64}{{40,}}",
    "DigitalOcean": r"do[opr]_v1_[a-f0-9]{64}",
    "Shopify": r"shp(?:at|ca|pa|ss)_[a-fA-F0-9]{32}",
    "Databricks": r"dapi[a-f0-9]{32}",
    "Linear": rf"lin_api_{_B62}{{40}}",
    "Supabase": rf"sb(?:p_[a-f0-9]{{40}}|_secret_{_URL64}{{24,}})",
    "HashiCorp Vault": rf"hv[sb]\.{_URL64}{{24,}}",
    "age": r"AGE-SECRET-KEY-1[A-Z0-9]{58}",
    "checkrein": rf"ckr_{_URL64}{{40,}}",
    "JSON Web Token": rf"eyJ{_URL64}{{8,2000}}+\.eyJ{_URL64}{{8,}}+\.{_URL64}{{16,}}",
}
_SHAPED = [re.compile(shape) for shape in _SHAPES.values()]
# A word may also begin after an escape, a colour code or a URL's encoded character.
_BOUNDARY = re.compile(r"(?:\A|[^A-Za-z0-9]|\\[nrt]|\\u[0-9a-f]{4}|\[[0-9;]*[mK]|%[0-9A-Fa-f]{2})\Z")

_VALUE = r"[^\s\"'`\\<>(){}\[\],;|&]"
_PLACED = [
    re.compile(r"://[^\s/:@\"'`]{0,100}:(?P<value>[^\s/\"'`\\]{6,200})@[\w\[]"),
    re.compile(r"hooks\.slack\.com/(?:services|workflows)/[A-Z0-9/]{16,}/(?P<value>[A-Za-z0-9]{20,})"),
    re.compile(r"/api/webhooks/\d{16,}/(?P<value>[\w-]{60,})"),
    re.compile(r"B(?:earer|asic) (?P<value>[A-Za-z0-9._~+/-]{16,}={0,2})"),
]
_NAMES = ("secret", "token", "passw", "passphrase", "_pass", "_pwd", "key", "credential", "auth")
_SECRET_NAME = re.compile(
    r"(?:secret(?:[_.-]?key(?:[_.-]?base)?)?|passw(?:or)?d|passphrase|_pass|_pwd|credentials?|\b_?auth"
    r"|(?:api|access|account|private|signing|encryption|master|license|auth|app|client|service|role)[_.-]?key(?:-data)?"
    r"|token)\Z"
)
_TOKEN_OF_NO_ACCOUNT = re.compile(r"(?:page|next|continuation|sync|cancel\w*|csrf\w*|xsrf|idempotency)[_.-]?token\Z")
_ASSIGNMENT = re.compile(
    r"(?P<rest>[a-z_.-]{0,12}?)(?:\\?[\"']\]?)?[ \t]{0,20}(?::=|=>|[=:])[ \t]{0,20}"
    r"(?:(?P<quote>\\?[\"'])(?P<quoted>[^\s\"'`\\]{8,4096}+)(?P=quote)"
    rf"|(?P<bare>{_VALUE}{{8,4096}}+)(?![(\[{{<]))",
    re.IGNORECASE | re.ASCII,
)
_LOWER = bytes.maketrans(b"ABCDEFGHIJKLMNOPQRSTUVWXYZ", b"abcdefghijklmnopqrstuvwxyz")
_STAND_IN = re.compile(r"(?i)x{6}|\*{3}|\.{3}|…|your[_-]|[_-]here\b|placeholder|changeme|redacted")
_NOT_LITERAL = re.compile(r"^[$%~./@<]|\$[({]|[{}]|%[s(]|://|^[a-z]\w*(?:\.[A-Za-z_]\w*)+$|^[\w.-]+(?:/[a-z_.-]+\d?)+$")
_WORDS = re.compile(r"(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}+|[_.-])++")
_WORDS_AND_NUMBERS = re.compile(r"(?:[a-z]++\d{0,3}+[_.-])++[a-z]*+\d{0,3}|(?:[A-Z]++\d{0,3}+_)++[A-Z]*+\d{0,3}")

_KEY_MARK = re.compile(r"-----(BEGIN|END) (?:[A-Z0-9]+ ){0,3}PRIVATE KEY(?: BLOCK)?-----")
_LINE_BREAK = re.compile(r"\r?\n|(?:\\+r)?\\+n")
# A line of a key, after whatever a viewer, a diff or a source file has put before it.
_KEY_LINE = re.compile(r"(?:^|[^A-Za-z0-9+/=\\])((?:[A-Za-z0-9+/=]|\\/)++)[\s\"'`,+\\]*+$")
_KEY_HEADER = re.compile(r"(?:Proc-Type|DEK-Info|Version|Comment): |^[\W\d]*$")
_KEY_RUN = re.compile(r"[A-Za-z0-9+/=]{4,}")
_FULL_LINE = 40
_LONGEST_KEY = 32 << 10


def find_credentials(text: str) -> Iterator[str]:
    if len(text) < 12:
        return
    for shape in _SHAPED:
        for found in shape.finditer(text):
            opens_word = _BOUNDARY.search(text[max(found.start() - 12, 0) : found.start()])
            if opens_word and not _is_example(found[0]):
                yield found[0]
    for place in _PLACED:
        yield from (found["value"] for found in place.finditer(text) if _looks_secret(found["value"]))
    yield from _assigned(text)
    yield from _private_keys(text)


def _is_example(token: str) -> bool:
    """`sk-your-api-key-goes-in-here`, or the name of a CSS class."""
    return "xxxxxxxx" in token.lower() or (
        token.islower() and re.fullmatch(r"(?:[a-z]{1,14}[_-]+){3,}[a-z]*", token) is not None
    )


def _looks_secret(value: str) -> bool:
    """Not a name, a number, a path, a reference to a variable, or a stand-in."""
    if _STAND_IN.search(value) or _NOT_LITERAL.search(value) or not any(map(str.isalpha, value)):
        return False
    return not (_WORDS.fullmatch(value) or _WORDS_AND_NUMBERS.fullmatch(value))


def _assigned(text: str) -> Iterator[str]:
    """Values that are given to a name such as `DB_PASSWORD` or `apiKey`."""
    lower = text.encode("ascii", "replace").translate(_LOWER).decode()  # Unlike `lower`, this keeps each offset.
    for word in _NAMES:
        at = -1
        while (at := lower.find(word, at + 1)) >= 0:
            if (found := _ASSIGNMENT.match(text, at + len(word))) is None:
                continue
            name = lower[max(at - 24, 0) : found.end("rest")]
            value = found["quoted"] or found["bare"]
            if _SECRET_NAME.search(name) and not _TOKEN_OF_NO_ACCOUNT.search(name) and _looks_secret(value):
                yield value


def _private_keys(text: str) -> Iterator[str]:
    """Each line of a key is a secret of its own.

    What lies between the lines depends on who shows them: line numbers, a diff's signs, indentation, or JSON's escapes.
    That stays the model's to keep or drop. A key that is shown only in part has just one of its two marks.
    """
    marks = list(_KEY_MARK.finditer(text))
    for before, mark in pairwise([None, *marks]):
        if mark and mark[1] == "BEGIN":
            after = text[mark.end() : mark.end() + _LONGEST_KEY]
            lines = _LINE_BREAK.split(after[: end.start()] if (end := _KEY_MARK.search(after)) else after)
            if len(runs := _KEY_RUN.findall(lines[0])) > 1 and len(runs[0]) >= _FULL_LINE:
                yield from runs  # Its line breaks have become spaces.
            else:
                yield from _key_lines(lines)
        elif mark and not (before and before[1] == "BEGIN"):
            start = max(mark.start() - _LONGEST_KEY, before.end() if before else 0)
            yield from _key_lines(_LINE_BREAK.split(text[start : mark.start()])[::-1])


def _key_lines(lines: list[str]) -> list[str]:
    found: list[str] = []
    for number, line in enumerate(lines):
        run = _KEY_LINE.search(line)
        if run and len(run[1]) >= 4 and not _KEY_HEADER.search(line):
            # A diff's plus sign can't be told from base64's, and stays.
            found.append(run[1].lstrip("+"))
        elif number and not _KEY_HEADER.search(line):
            break
    return found if any(len(run) >= _FULL_LINE for run in found) else []
