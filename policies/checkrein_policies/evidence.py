"""Decides whether a tool's result may be edited.

An agent may write back what it read, so an edit to a file's content can end up in the file. A result is therefore left
as it is unless there is evidence that a program printed it.
"""

from checkrein import Message
from checkrein_policies.traces import ends_in_trace


def is_read(result: Message) -> bool:
    """Whether a file's content is known to be in it, even if the same step also ran a program, or failed."""
    return result.call is not None and result.call.reads_file


def is_program_output(result: Message) -> bool:
    if is_read(result):
        return False
    return (result.call is not None and result.call.runs_program) or result.failed or ends_in_trace(result.original)
