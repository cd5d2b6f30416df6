"""What a policy's hooks return. Policies only say what should happen; the pipeline does it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from checkrein.api.history import Message, Step

_LABEL = re.compile(r"[A-Za-z0-9_.-]{1,64}")


def _check_label(what: str, label: str) -> None:
    # These become header values and metric labels.
    if not _LABEL.fullmatch(label):
        raise ValueError(f"{what} must be a short code such as tool_quota_exceeded, not {label!r}")


@dataclass(frozen=True)
class Stop:
    """End the run with a final message. `reason` is a stable code; `detail` says why, in plain words.

    Only the first line of `detail` is logged and stored, so quote the conversation below it.

    A stop is judged afresh on each request, unless it `holds`: then its thread stays stopped until a person speaks.
    """

    reason: str
    detail: str = ""
    holds: bool = False

    def __post_init__(self) -> None:
        _check_label("a stop's reason", self.reason)


@dataclass(frozen=True)
class Retry:
    """Withdraw the reply and ask the model again, with this note and a quote of the rejected calls.

    Where the model can't be asked again (after ten retries, or if the provider or the API won't take the note), the run
    stops with `retries_exhausted`. With `or_pass`, the agent gets the rejected reply instead.
    """

    note: str
    or_pass: bool = False


@dataclass(frozen=True)
class Refuse:
    """Answer this request with a 403. It is no stop: the session's next request is judged afresh."""

    code: str
    message: str

    def __post_init__(self) -> None:
        _check_label("a refusal's code", self.code)


@dataclass(frozen=True)
class Pause:
    """Hold the request, with no reservation, until a person approves or denies it. `detail` is shown to them.

    If they approve, the request goes on. If they deny it, or `wait` seconds pass, `otherwise` applies: by default a
    stop with this reason and detail. `wait` defaults to `stop.wait`, or ten minutes.
    """

    reason: str
    detail: str = ""
    otherwise: Stop | Retry | Refuse | None = None
    wait: float | None = None
    command: str = field(default="", kw_only=True, compare=False)
    """Set by the proxy, for `finish`: the shell command that lets the request go on."""

    def __post_init__(self) -> None:
        _check_label("a pause's reason", self.reason)
        if self.wait is not None and not self.wait >= 0:
            raise ValueError(f"a pause's `wait` is a number of seconds, not {self.wait}")


@dataclass(frozen=True)
class Adjust:
    """Change the call: now, and on every later turn of this thread, so that the prompt cache breaks once at most.

    `options` are settings of the request, by name; None removes one. `without_tools` are names of tools to withhold.
    """

    model: str | None = None
    options: Mapping[str, object] = field(default_factory=dict)
    without_tools: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.model is not None and not (isinstance(self.model, str) and self.model.strip()):
            raise ValueError("Adjust takes a model's name, or None")
        if isinstance(self.without_tools, str):
            raise ValueError("Adjust takes a list of names as `without_tools`")


@dataclass(frozen=True)
class Note:
    """Tell the model something, at the end of the newest message, and keep it there on every later turn.

    A thread gets one note for each `key` (by default, the text), so a policy may return it on every call. With `at`,
    the note goes to that message, and takes the place of the earlier note with its key.
    """

    text: str
    key: str = ""
    at: Message | None = None


@dataclass(frozen=True)
class Replace:
    """Send `text` in place of this message's, now and on every later turn."""

    message: Message
    text: str


@dataclass(frozen=True)
class Remove:
    """Leave these steps out, now and on every later turn.

    Each goes with its whole turn: the model's message, its parallel calls and their results. What a person said stays.
    """

    steps: Sequence[Step]


@dataclass(frozen=True)
class Reorder:
    """Send these results of one turn in this order. It is not pinned: return it on every call."""

    results: Sequence[Message]


@dataclass(frozen=True)
class KeepOrder:
    """Have the agent take this reply's calls in the model's order. A client that sorts them gets the ids in order."""


@dataclass(frozen=True)
class Remark:
    """Change nothing, but count `action` in the metrics and record it in the journal."""

    action: str

    def __post_init__(self) -> None:
        _check_label("a remark's action", self.action)


Edit = Note | Replace | Remove | Reorder
BeforeVerdict = Stop | Refuse | Pause | Adjust | Edit | Remark
AfterVerdict = Stop | Retry | Pause | KeepOrder | Remark
Before = BeforeVerdict | Sequence[BeforeVerdict] | None
After = AfterVerdict | Sequence[AfterVerdict] | None
