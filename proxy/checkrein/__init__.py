"""checkrein's API for policy authors. `checkrein.testing` runs a policy with no network."""

from checkrein.api.durations import Duration, format_duration
from checkrein.api.forecast import Forecast
from checkrein.api.history import History, Kind, Message, Reply, Step, Tool, ToolCall
from checkrein.api.limits import Balance, Limit, Rate, Scope, Spend
from checkrein.api.policy import AskError, Call, Notice, Outcome, Policy
from checkrein.api.shell import ShellCommand, ShellLine, parse_shell
from checkrein.api.shell_calls import shell_commands
from checkrein.api.verdicts import (
    Adjust,
    After,
    Before,
    KeepOrder,
    Note,
    Pause,
    Refuse,
    Remark,
    Remove,
    Reorder,
    Replace,
    Retry,
    Stop,
)
from checkrein.api.windows import Window
from checkrein.tokens.count import count_tokens

__all__ = [
    "Adjust",
    "After",
    "AskError",
    "Balance",
    "Before",
    "Call",
    "Duration",
    "Forecast",
    "History",
    "KeepOrder",
    "Kind",
    "Limit",
    "Message",
    "Note",
    "Notice",
    "Outcome",
    "Pause",
    "Policy",
    "Rate",
    "Refuse",
    "Remark",
    "Remove",
    "Reorder",
    "Replace",
    "Reply",
    "Retry",
    "Scope",
    "ShellCommand",
    "ShellLine",
    "Spend",
    "Step",
    "Stop",
    "Tool",
    "ToolCall",
    "Window",
    "count_tokens",
    "format_duration",
    "parse_shell",
    "shell_commands",
]
