"""What guards compare in a tool's result: hashes that leave out noise, and whether it says to wait.

Taking noise for a result only lets a loop run on, while taking a result for noise can stop a healthy run. So only what
is known to be noise is left out.
"""

import re

from checkrein.cache import Cache
from checkrein.digests import content_key, digest, parsed_arguments

# How long a call took is noise, but how long a job has run is progress to the agent that polls it, and a
# benchmark's time is its result. The first is nearly always a fraction, or follows a word such as "took", so other
# whole seconds stay. What the group `kept` matches is protected from the alternatives below it.
_VOLATILE = re.compile(
    r"""
    (?:(?<![A-Za-z\d])(?=[\w\[])|(?=[DT])) (?:  # for speed: only where a word begins, in camelCase too
      (?P<kept>(?i:
          \b(?:(?:running|waiting|pending|queued)\ for|eta|remaining|uptime)\W{1,4}\d[\dhm:.]*
        | \b(?:running|pending|queued|in.progress)\b.{0,80}?elapsed[\w\ ]{0,8}?\W{1,5}\d[\dhm:.]*
        | (?<![\w.:])\d[\d:.]{0,12}\ ?s?\ (?:remaining|left)\b
        | \b(?:median|mean|average|avg|p\d\d|best|fastest|latency|throughput|bench(?:mark)?)\b[^\n\\]{0,120}
        | (?<![\w.])\d[\d.]{0,12}\ ?[nuµm]?s(?:/(?:op|iter)|\ per\ |\ ±)
        | \b0x[0-9a-f]{6,16}\ in\                                                # where a debugger stands
      ))
    | \b0x[0-9a-fA-F]{6,16}\b                                                    # a memory address
    | \b\d{4}-\d\d-\d\d[T\ ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:Z|[+-]\d\d:?\d\d)?  # a timestamp
    | \b\d{4}-?(?:\d\d|[A-Z][a-z]{2})-?\d\d_\d\d-?\d\d-?\d\d                     # one in the name of a run
    | \b\d{4}-\d\d-\d\dT\d\d[_-]\d\d[_-]\d\d[\d_-]{0,7}                          # or of a log file
    | \b(?:\d\d?\ )?(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)(?:\ +\d\d?)?\ \d\d:\d\d(?![:\d])
    | \b(?:Cell\ In|In\ |Out)\[\d+\] | \bipython-input-\d+                       # a notebook's counter
    | \b\d{1,2}:\d\d:\d\d(?:[.,]\d+)?\b                                          # a clock
    | \[\d\d:\d\d<[\d:?]{1,8},\ +[\d.?]+\ ?\w{1,10}/\w{1,10}\]                   # a progress bar's times
    | (?<![\w.])\d+(?:\.\d+)?\ ?(?:[nuµm]s|milliseconds?|[kKMG]i?B/s)\b          # a short time, or a speed
    | (?<![\w.])(?:\d+m\ ?)?\d+\.\d+\ ?(?:s|secs?|seconds?)\b
    | (?i:\b(?:in|took|after|time|duration)[:=]?\ ?)(?:\d+m\ ?)?\d+\ ?(?:s|secs?|seconds?)\b
    | (?i:(?:duration|took|latency|time|timestamp)(?:_\w{1,12}|ms|seconds)?|elapsed_?[mn]s)
      \\?"?[:=]\ ?\d[\d.e:-]*(?:\ ?(?:[nuµm]?s|secs?|seconds?)\b)?                # a duration in a field
    | (?i:elapsed)\w{0,12}\\?"?[:=]\ ?\d+\.[\de-]+
    | \b(?:call|toolu|fc|req)_(?=[\w-]{0,40}?[\dA-Z])[\w-]+                      # the id of a call
    | (?i:\b(?:request|trace|correlation)[_\ -]?id)\W{1,6}[\w-]+
    | ^(?:Call\ id|Chunk\ ID):\ \S+
    | (?i:\b(?:pgid|background\ pids|process\ (?:group\ )?id)\W{1,4}\d[\d,\ ]*)  # the process that ran it
    | (?i:(?:^|(?<=[\[(]))pid[:=\ ]\ ?\d+(?=$|[\])]))
    | (?i:(?<![\w.,])\d[\d,.]{0,12}k?\ (?:tokens|turns|tool\ calls)\ (?:left|remaining|used))  # a client's counter
    | (?i:\b(?:tokens?[_\ ](?:left|remaining|used|usage)|original[_\ ]token[_\ ]count)
      \W{1,4}\d[\d,./]*(?:;\ \d+\ remaining)?)
    )
    | "chunk_id":"\w{1,16}"(?=,"wall_time)                                       # Codex's; a search hit's matters
    """,
    re.VERBOSE | re.MULTILINE,
)
# What the system draws anew for each run of a program. Of a step that succeeds, such a name may be the result.
_DRAWN_PER_RUN = re.compile(
    r"""
      /(?:tmp[\w.]{6,11}|cc\w{6}(?=\.\w\b)|pytest-\d+|go-build\d+)\b               # a temporary file
    | \(node:\d+\) | ==\d+== | '\ \(\d+\)\ panicked                                # a process or a thread
    | (?<=:)\ +\d+\ (?=Segmentation\ fault|Aborted|Killed|Bus\ error)
    | \b(?:Randomized\ with\ seed|Run\ options:\ --seed|Using\ --randomly-seed)\W\d+
    | :\d{5}->                                                                     # a connection's own port
    | (?<=[a-z])@[0-9a-f]{7,8}\b                                                   # a Java object
    | ,\ estimated\ \d+\ s\b | ^\#\d+\ \d+\.\d+\  | \b\d\d:\d\d\ min\b             # Jest's, Docker's and Maven's times
    """,
    re.VERBOSE | re.MULTILINE,
)
_SAVED_OUTPUT = re.compile(r"(?<=Full output saved to: )\S+")
_POSITION = re.compile(
    r"""
      (?P<noise>(?i:timestamp)\W{1,5}[\dT:.\ -]+ | \bat\ 0x\w+ | (?i:wall\ time|duration|elapsed).*)
    | \b(?:\d{4}-\d\d-\d\d[T\ ])?\d\d?:\d\d(?::\d\d)? | \b0x[0-9a-fA-F]{6,16}\b
    """,
    re.VERBOSE,
)
_BRIEF_ANSWER = 300
_EDGE = 32 << 10
_MOST_ASIDES = 32
_ASIDE_END = re.compile(r"</((?:\w+[-_])?reminder|system[-_]\w+|environment_details)>\Z")
_OPENING_ASIDE = re.compile(r"\A<(system[-_]reminder)>.{0,2000}?</\1>\n", re.DOTALL)

_UNDER_WAY = r"""(?:running|pending|queued|in.progress|processing|waiting|starting|initiali[sz]ing|provisioning
    |building|deploying|(?:container)?creating|loading|working|scheduled|submitted|busy)"""
# Services name their states freely, so any that ends in "ing" is taken to be under way, but for these.
_NOT_UNDER_WAY = r"(?:fail|pass|miss|warn|noth|someth|exist|crash|us)ing"
_SAYS_WAIT = re.compile(
    rf"""
      (?:status|state|phase)\W{{1,8}}
      (?:(?:[a-z]{{1,20}}_){{0,3}}in.?progress|started|(?!{_NOT_UNDER_WAY})[a-z]{{3,20}}ing|{_UNDER_WAY})\b
    | \b202\ Accepted\b | \bretry-after\b | \ Init:\d+/\d
    | \b(?:still|currently)\ (?:being\b|{_UNDER_WAY}\b)
    | \b(?:done|ready|finished|completed?)\W{{1,5}}false\b
    """,
    re.VERBOSE | re.IGNORECASE,
)
# In a short result the word alone is enough, unless it has an object, as in "Running tests".
_BRIEFLY_SAYS_WAIT = re.compile(
    rf"""
      (?<!not\ )(?<!already\ )(?<![\w/.-]){_UNDER_WAY}
      (?=[\ ]*(?:$|[,;()"'<|\]…!\t\\]|\.(?!\w))|\ \ |\ (?:for|since|in|with)\b)
    | (?<![a-z])in.?progress\b | \bnot\ (?:yet(?!\ (?:implemented|supported))|ready|finished|done|completed?)\b
    | \bplease\ wait\b | \bcheck\ back\b
    | \bno\ new\ (?:output|messages|events)\b
    """,
    re.VERBOSE | re.IGNORECASE | re.MULTILINE,
)
# A program that fails often says first that it is "starting" or "running", so of a failure only these words count.
_FAILURE_SAYS_WAIT = re.compile(r"(?i)\b(?:pending|queued|in.progress|not (?:yet )?ready|starting up)\b")
_BRIEF = 600
_TESTS_FAILED = re.compile(r"\b[1-9]\d* (?:failed|failing)\b")

# An exit status or a count is matched with its word, so that it is never taken for an argument.
_WORD = re.compile(
    r"""
      (?P<status>(?i:(?:return)?code|status)\W{1,4}\d+)
    | \d+\ (?:fail|pass|error|warning|problem|test|issue)\w* | (?:failures|failed|errors)[:=]\ ?\d+
    | \\[nrt] | (?P<word>[^\W_]+)
    """,
    re.VERBOSE,
)
_FRAMING = frozenset(
    """error exit exited return returncode code status with process command script completed finished failed output
    stdout stderr observation directory root signal none empty null wall group chunk metadata exception info query
    result success false""".split()  # noqa: SIM905
)
_LONGEST_ECHOED = 400
_LONGEST_ERROR = 8_000

_digests: Cache[bytes, str] = Cache(4 << 20)


def outcome_digest(result: str, call_id: str) -> str:
    """Equal for results that differ only in noise: timings, addresses, ids, and what a client adds to each."""
    key = content_key(result, call_id)
    known = _digests.get(key)
    if known is None:
        known = digest(_essence(result, call_id))
        _digests.put(key, known, 80)
    return known


def positions(result: str, *, is_read: bool) -> list[str]:
    """The dates, times and addresses that may be the very answer, which `outcome_digest` leaves out as noise.

    That is so in a brief result, as of `date` or `next_free_slot`, and at the end of a file, as of a log that grows.
    """
    text = without_asides(result)
    if len(text) > _BRIEF_ANSWER and not is_read:
        return []
    return [found[0] for found in _POSITION.finditer(text[-_BRIEF_ANSWER:]) if not found["noise"]]


def failure_digest(result: str, call_id: str) -> str:
    """The `outcome_digest` of a step that failed, where temporary files, process ids and seeds are noise too."""
    key = content_key(result, call_id, "failed")
    known = _digests.get(key)
    if known is None:
        known = digest(_failure_essence(result, call_id))
        _digests.put(key, known, 80)
    return known


def error_digest(result: str, call_id: str, arguments: str | None) -> str:
    """Equal for errors that differ only in noise and in quoting their own call. Empty if it gives only a status.

    "a.txt: no such file" from `cat a.txt` is the same error as "b.txt: no such file" from `cat b.txt`, but "13 failed"
    is not "14 failed". Where the client dropped the call, so that `arguments` is None, any figure may be a quote.
    """
    key = content_key(result, call_id, "" if arguments is None else f"={arguments}")
    known = _digests.get(key)
    if known is None:
        text = _failure_essence(result, call_id)
        # Another test that fails is another error, even if the command names that test.
        is_whole = len(text) > _LONGEST_ERROR or (arguments is not None and _TESTS_FAILED.search(text))
        known = digest(text) if is_whole else _unquoted_digest(text, arguments)
        _digests.put(key, known, 80)
    return known


def says_to_wait(result: str, *, failed: bool = False) -> bool:
    """Whether a result reports that something is still under way."""
    text = without_asides(result)
    edges = text if len(text) <= 2 * _BRIEF else f"{text[:_BRIEF]}\n{text[-_BRIEF:]}"
    if _TESTS_FAILED.search(edges):
        return False
    briefly = _FAILURE_SAYS_WAIT if failed else _BRIEFLY_SAYS_WAIT
    return bool(_SAYS_WAIT.search(edges) or (len(text) <= _BRIEF and briefly.search(text)))


def without_asides(result: str) -> str:
    """A result without the blocks that a client appends for the model, such as `<system-reminder>`."""
    end = len(result)
    for _ in range(_MOST_ASIDES):
        tail = result[max(end - 200, 0) : end].rstrip()
        closing = _ASIDE_END.search(tail) if tail.endswith(">") else None
        if not closing or (start := result.rfind(f"<{closing[1]}>", 0, end)) < 0:
            break
        end = start
    return result[:end]


def _essence(result: str, call_id: str) -> str:
    text = _OPENING_ASIDE.sub("", without_asides(result))
    if text.startswith("<persisted-output>"):
        text = _SAVED_OUTPUT.sub("", text, count=1)
    # A very short id, such as "1", would match figures that matter.
    return _without_noise(text.replace(call_id, "") if len(call_id) >= 5 else text).strip()


def _failure_essence(result: str, call_id: str) -> str:
    text = _essence(result, call_id)
    if len(text) <= 2 * _EDGE:
        return _DRAWN_PER_RUN.sub("", text)
    return _DRAWN_PER_RUN.sub("", text[:_EDGE]) + text[_EDGE:-_EDGE] + _DRAWN_PER_RUN.sub("", text[-_EDGE:])


def _without_noise(text: str) -> str:
    """This runs on the event loop, so of a huge text it searches only the two ends, where timings usually are."""
    if len(text) <= 2 * _EDGE:
        return _VOLATILE.sub(r"\g<kept>", text)
    return _without_noise(text[:_EDGE]) + text[_EDGE:-_EDGE] + _without_noise(text[-_EDGE:])


def _unquoted_digest(text: str, arguments: str | None) -> str:
    quoted = _argument_words(arguments or "")
    kept, says_something = [], False
    for match in _WORD.finditer(text):
        word = match["word"]
        if word in quoted or match[0].startswith("\\"):
            continue
        kept.append(re.sub(r"\d+", "", word) if word and arguments is None else match[0])
        says_something |= not match["status"] and match[0].lower() not in _FRAMING
    return digest(*kept) if says_something else ""


def _argument_words(arguments: str) -> set[str]:
    # A whole program has so many words that errors which really differ would look alike without them.
    if len(arguments) > _LONGEST_ECHOED:
        return set()
    try:
        parsed = parsed_arguments(arguments)
    except ValueError:
        parsed = arguments
    values = parsed.values() if isinstance(parsed, dict) else [parsed]
    return set(re.findall(r"[^\W_]+", " ".join(map(str, values))))
