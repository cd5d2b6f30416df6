"""What makes a line of a tool's output worth keeping. Every pattern takes time in line with the line's length."""

import re

from checkrein_policies.long_text import windows

# A framework's own markup, and an exit status. The model reads the rest of the result in their light.
WRAPPER = re.compile(
    r"</?[a-z_]{3,30}>(?:[^<]{0,40}</?[a-z_]{3,30}>)?\s*$|\d+ characters elided|Observation:|OBSERVATION:"
    r"|(?i:(?:process |command )?exit(?:ed with)?[ _](?:code|status):? -?\d)"
)

_EXCEPTION = re.compile(
    # A message follows the colon, which tells `KeyError: 'x'` from `except KeyError:`.
    r"(?:Error|Exception|Exit|Interrupt|Failure|Fault|Timeout|NotFound|DoesNotExist)(?: \[\w{1,40}\])?: +[^\s#]"
    r"|^\s*(?:\w{1,80}\.){0,12}[A-Z]\w{0,80}(?:Error|Exception|Interrupt|Iteration):?\s*$"
    r"|^(?:[a-z_]\w{0,80}\.){1,12}[A-Z]\w{0,80}: |^(?:Exception|StopIteration)\b|^E {2,}\S"
    r"|^\s*(?:Caused by: |panic: |Exception in thread |Segmentation fault)|' panicked at "
)
_FAILURE = re.compile(
    r"\b(?:ERROR|FAIL|FAILED|FATAL|CRITICAL|Killed|npm ERR)\b|\b(?:[Ee]rror|[Ff]atal)(?:\[\w{1,12}\]| TS\d{1,6})?: "
    r"|^not ok |\b\d{1,9} (?:failed|passed|failing)\b|No such file|command not found|[Pp]ermission denied"
)
# These rule out nearly every line, before the two slow patterns above. They are apart because a search skips ahead
# only where each of its branches begins with a plain character.
_TROUBLE = re.compile(
    r"Error|error|Exce|Exit|Exist|ERR|Interrupt|Iteration|Failure|Fault|FA[IT]|Fatal|Found|fail|fault|fatal|found"
    r"|Timeout|Caused|CRIT|Kill|panic|passed|No such|denied"
)
_TROUBLED_START = re.compile(r"E  |not ok|[\w.]{3,200}+: ")

# `cat -n`, `grep -n` and diffs put something before the code.
DEFINITION = re.compile(
    r"[\s\d:|→+-]{0,40}(?:(?:export|default|pub|public|private|protected|static|async|abstract|final) ){0,4}"
    r"(?:def|class|function|func|fn|struct|enum|interface|trait|impl|type|module) [\w(]"
    r"|diff --git |@@ |[\s\d]{0,12}#{2,4} \w"
)
# Six plain words in a row. A comment is full of new words, and would crowd out the code that it describes.
PROSE = re.compile(r" (?:[a-z]{1,20},? ){6}")
PATH = re.compile(r"\w/[\w.-]{1,80}\.[A-Za-z]{1,4}\b")
FRAME = re.compile(r'\s*(?:File "|at \S)')

_LISTING = re.compile(r"\n(?:@@ -\d| {1,5}\d{1,5}\t)")
_CLASS = re.compile(r"[A-Za-z_][\w.]*(?:: |\s*$)")
_NAME = re.compile(r"[^\W\d]\w{3,}")
_NOISE = re.compile(r"\d{3}|\d[a-f]{1,4}\d")
_NUMBER = re.compile(r"\d+")


def is_exception(line: str) -> bool:
    return _is_troubled(line) and bool(_EXCEPTION.search(line))


def is_failure(line: str) -> bool:
    """Whether it reports an exception, any other error, or how a test run ended."""
    return _is_troubled(line) and bool(_EXCEPTION.search(line) or _FAILURE.search(line))


def _is_troubled(line: str) -> bool:
    return bool(_TROUBLE.search(line) or _TROUBLED_START.match(line))


def trace_ends(lines: list[str]) -> set[int]:
    """The line after each Python trace's last frame: an exception, whatever its class is called."""
    return {
        at
        for frame, line in enumerate(lines)
        if line.startswith('  File "')
        for at in range(frame + 1, min(frame + 5, len(lines)))
        if lines[at - 1].startswith("  ") and _CLASS.match(lines[at])
    }


def is_listing(text: str) -> bool:
    """Whether it holds a diff's hunk, or numbered lines: source code, whatever command printed it."""
    return any(_LISTING.search(window) for window in windows(text))


def has_name(text: str) -> bool:
    return _NAME.search(text) is not None


def names(text: str) -> tuple[str, ...]:
    return tuple(set(_NAME.findall(text)))


def worth(name: str) -> float:
    """How much a name tells the model, which can guess a short word and seldom needs a hash."""
    if _NOISE.search(name):
        return 0.15
    if "_" in name or not name[1:].islower():
        return 1.3
    return 1.0 if len(name) > 6 else 0.15


def shape(line: str) -> str:
    """Equal for lines that differ only in their numbers and spacing."""
    return " ".join(_NUMBER.sub("0", line).split())
