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
    "Django": r"django-insecure-[a-z0-9!@#$%^&*()_=+-]{40,}",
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
    re.compile(r"uthorization[\"']?: ?[\"']?[A-Za-z-]{3,12} (?P<value>[A-Za-z0-9._~+/-]{16,}={0,2})"),
    re.compile(r"://(?P<value>[A-Za-z0-9]{32,})(?::[\w-]*)?@\w"),
    re.compile(r"sig=(?<=[?&;]sig=)(?P<value>[A-Za-z0-9%]{43,})"),
    re.compile(r"curl [^\n]{0,200}?(?<= )(?:-u|--user) [\"']?[^\s:]{1,100}:(?P<value>[^\s\"'`\\]{8,200})"),
    re.compile(r"mysql\w{0,10} [^\n]{0,200}?(?<= )-p[\"']?(?P<value>[^\s\"'`\\]{8,200})"),
]
_NAMES = ("secret", "token", "pass", "pwd", "key", "credential", "auth")
_STAGE = r"(?:[_.-]?(?:\d+|prod|production|staging|dev|test|live|old|new|backup|value))?"
_SECRET_NAME = re.compile(
    r"(?:secret(?:[_.-]?key(?:[_.-]?base)?)?|passw(?:or)?d|passphrase|(?:\b|_|db|smtp)(?:pass|pwd)|credentials?"
    r"|(?:api|access|account|private|signing|encryption|master|license|auth|app|client|service|role|subscription)"
    rf"[_.-]?key(?:-data)?|\b_?auth|token){_STAGE}\Z"
)
# Most things that are named `key` are no secret, so only a variable of the environment with a random value counts.
_KEY_VARIABLE = re.compile(rf"[A-Z0-9]_KEY(?i:{_STAGE})\Z")
_OF_NO_ACCOUNT = re.compile(
    r"(?:page|next|continuation|sync|cancel\w*|csrf\w*|xsrf|idempotency)[_.-]?token\Z"
    r"|(?:public|pub|publishable|site|gpg|cache|idempotency|partition|object)_key\Z"
)
_QUOTED = r"(?P<quote>\\?[\"'])(?P<quoted>[^\n\"'`\\]{8,4096}+)(?P=quote)"
_BARE = rf"(?P<bare>{_VALUE}{{8,4096}}+)(?![(\[{{<])"
_GIVEN = rf"(?:{_QUOTED}|{_BARE})"
_COLOUR = r"(?:\x1b\[[0-9;]*[mK]){0,4}"
_REST = r"(?P<rest>[a-z0-9_.-]{0,16}?)"
# What may stand between a name and its value, and what must then stand before the name.
_ASSIGNMENTS = [
    (re.compile(_REST + between, re.IGNORECASE | re.ASCII), re.compile(rf"{before}\Z") if before else None)
    for between, before in {
        rf"{_COLOUR}(?:\\?[\"']\]?)?[ \t]{{0,20}}(?::=|=>|[=:])[ \t]{{0,20}}{_GIVEN}": "",
        rf": ?[\w\[\]| ]{{3,24}}= ?{_QUOTED}": "",  # With a type.
        rf"[\"'], ?{_QUOTED}\)": r"\( ?[\"'][A-Z0-9_]+",  # define("NAME", "value")
        rf"[\"']?,?\s{{1,40}}[\"']?value[\"']?: ?{_GIVEN}": r"[nN]ame[\"']?: ?[\"']?\w+",  # Kubernetes and ECS
        r">(?P<bare>[^\s<>]{8,4096}+)</": r"<[\w.-]+",
        rf" {{1,4}}{_GIVEN}": r"(?:\s--|\bENV |\blogin \S+\s+)[\w-]+",  # A flag, a Dockerfile, or .netrc
    }.items()
]
# In a file of variables, a value runs to the end of its line, whatever signs it has.
_VARIABLE = re.compile(r"(?P<rest>[A-Z0-9_]{0,16})=(?P<value>[^\s\"'`\\]{6,4096}+)(?=\r?$| +#)", re.MULTILINE)
_VARIABLE_START = re.compile(r"(?:\A|[\s:+→-])[A-Z0-9_]+\Z")
_LOWER = bytes.maketrans(b"ABCDEFGHIJKLMNOPQRSTUVWXYZ", b"abcdefghijklmnopqrstuvwxyz")
_STAND_IN = re.compile(
    r"(?i)x{6}|\*{5}|^.{0,12}\*{3}.{0,12}$|\.{3}|…|your[_-]|[_-]here\b|placeholder|changeme|redacted"
)
_REFERENCE = re.compile(
    r"\{.*\}|://|^\$\w+$|^\$\(.*\)$|^os\.environ/|^urn:|^:[A-Za-z:]+$|^[a-z_]+=$"
    r"|^_?[a-z]\w*(?:\.[A-Za-z_]\w*)+$"  # An attribute.
)
_CLASS = re.compile(r"_?[A-Z]\w*[a-z\d](?:Token|Key|Credentials|Types?)")
# A random value may have these by chance.
_LIKELY_REFERENCE = re.compile(r"^[$%~./@<-]|\$[({]|%[s(]|^[\w.-]+(?:/[a-z_.-]+\d?)+$")
_PATH = re.compile(r"/[a-z]{3,}/|\.[a-z]{2,5}$|^\D*[.:_]\D*$")
_CODE = re.compile(r"[\w.]+[(\[][^!@#$%^&]*|[\w.]+[,;)]+")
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


def _looks_random(value: str) -> bool:
    """Long, and it changes between letters, capitals, digits and signs far more often than a name or a path does."""
    if len(value) < 24 or " " in value or _REFERENCE.search(value):
        return False
    kinds = [(each.islower(), each.isupper(), each.isdigit()) for each in value]
    changes = sum(one != other for one, other in pairwise(kinds))
    is_path = _PATH.search(value) and not re.fullmatch(r"(?=.*[A-Z])(?:[A-Za-z0-9+/=]{40,}|[\w=-]{40,})", value)
    return changes > len(value) / 4 and not is_path and not _is_words(value)


def _is_words(value: str) -> bool:
    return bool(_WORDS.fullmatch(value) or _WORDS_AND_NUMBERS.fullmatch(value))


def _looks_secret(value: str) -> bool:
    """Not a name, a number, a path, a sentence, a reference to a variable, or a stand-in."""
    if _STAND_IN.search(value) or _REFERENCE.search(value) or not any(map(str.isalpha, value)):
        return False
    if " " in value:
        return any(re.search(r"[A-Za-z]\d+[A-Za-z]", word) and _looks_secret(word) for word in value.split())
    return _looks_random(value) or not (_LIKELY_REFERENCE.search(value) or _is_words(value))


def _assigned(text: str) -> Iterator[str]:
    """Values that are given to a name such as `DB_PASSWORD` or `apiKey`."""
    lower = text.encode("ascii", "replace").translate(_LOWER).decode()  # Unlike `lower`, this keeps each offset.
    for word in _NAMES:
        at = -1
        while (at := lower.find(word, at + 1)) >= 0:
            for name_end, value, is_variable in _values(text, at + len(word)):
                start = max(at - 24, 0)
                name = lower[start:name_end]
                if _OF_NO_ACCOUNT.search(name):
                    continue
                if _SECRET_NAME.search(name):
                    is_phrase = is_variable and len(value) >= 16 and value.isalpha() and not _STAND_IN.search(value)
                    is_secret = is_phrase or _looks_secret(value)
                else:
                    is_secret = bool(_KEY_VARIABLE.search(text[start:name_end])) and _looks_random(value)
                if is_secret:
                    yield value
                    break


def _values(text: str, at: int) -> Iterator[tuple[int, str, bool]]:
    """For a name that goes on at `at`: its end, what may be its value, and whether it is a line of variables."""
    before = text[max(at - 100, 0) : at]
    found = _VARIABLE.match(text, at)
    if found and _VARIABLE_START.search(before) and not _CODE.fullmatch(found["value"]):
        yield found.end("rest"), found["value"], True
    for assignment, opening in _ASSIGNMENTS:
        if (found := assignment.match(text, at)) and (opening is None or opening.search(before)):
            quoted = found.groupdict().get("quoted")
            if quoted or not _CLASS.fullmatch(found["bare"]):
                yield found.end("rest"), quoted or found["bare"], False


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
