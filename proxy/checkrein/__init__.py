"""checkrein's API for policy authors. `checkrein.testing` runs a policy with no network."""

from checkrein.counting.tokens import count_tokens
from checkrein.durations import Duration, format_duration
from checkrein.history import History, Kind, Message, Reply, Step, Tool, ToolCall
from checkrein.limits import Balance, Limit, Scope, Spend
from checkrein.policy import AskError, Call, Notice, Outcome, Policy
from checkrein.verdicts import After, Before, KeepOrder, Note, Remark, Remove, Reorder, Replace, Retry, Stop
from checkrein.windows import Window

__all__ = [
    "After",
    "AskError",
    "Balance",
    "Before",
    "Call",
    "Duration",
    "History",
    "KeepOrder",
    "Kind",
    "Limit",
    "Message",
    "Note",
    "Notice",
    "Outcome",
    "Policy",
    "Remark",
    "Remove",
    "Reorder",
    "Replace",
    "Reply",
    "Retry",
    "Scope",
    "Spend",
    "Step",
    "Stop",
    "Tool",
    "ToolCall",
    "Window",
    "count_tokens",
    "format_duration",
]
