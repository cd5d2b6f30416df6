"""The rows, compiled for matching."""

import fnmatch
import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files

from ruamel.yaml import YAML

from checkrein.api.globs import glob_matcher
from checkrein.conversation.clients.columns import Client


@dataclass(frozen=True)
class Traits:
    """What a request shows of its client."""

    system: str
    task: str
    tools: Collection[str]
    format: str | None
    headers: Mapping[str, str]

    def fit(self, row: Client) -> bool:
        when = row.when
        if when is None:
            return row.ends is not None
        return (
            (not when.tool or when.tool in self.tools)
            and (not when.format or when.format == self.format)
            and not (when.no_tools and self.tools)
            and when.system in self.system
            and (when.prompt in self.system or when.prompt in self.task)
            and all(fnmatch.fnmatchcase(self.headers.get(name, ""), glob) for name, glob in when.header.items())
        )


@functools.cache
def _built_in() -> list[Client]:
    rows = YAML(typ="safe").load(files(__package__).joinpath("built_in.yaml").read_bytes())
    return [Client.model_validate(row) for row in rows]


def _joined(patterns: list[re.Pattern[str]]) -> list[re.Pattern[str]]:
    """One pattern is quicker than many. Those with groups or flags would change their meaning in it, and stay apart."""
    plain = [pattern for pattern in patterns if not pattern.groups and pattern.flags == re.UNICODE]
    joined = re.compile("|".join(f"(?:{pattern.pattern})" for pattern in plain) or "(?!)")
    return [*(pattern for pattern in patterns if pattern not in plain), joined]


class ClientTable:
    """A user's rows, then the built-in ones."""

    def __init__(self, own: Sequence[Client] = ()) -> None:
        self.rows = rows = [*own, *_built_in()]

        def patterns(column: str) -> list[re.Pattern[str]]:
            return [re.compile(pattern) for row in rows for pattern in getattr(row, column)]

        def names(column: str) -> Callable[[str], object]:
            return glob_matcher((glob for row in rows for glob in getattr(row, column)), re.IGNORECASE)

        self._describing = [row for row in rows if row.when or row.ends]
        self.parent_headers = [name for row in rows for name in row.parent_headers]
        self.session_headers = [name for row in rows for name in row.session_headers]
        self.results, self.exit_statuses = _joined(patterns("results")), patterns("exit_statuses")
        self.summaries = patterns("summaries")
        self.machine, self.failures = _joined(patterns("machine") + self.summaries), _joined(patterns("failures"))
        self.read_commands, self.wait_commands = patterns("read_commands"), _joined(patterns("wait_commands"))
        self.final_commands, self.compaction_marks = patterns("final_commands"), patterns("compaction_marks")
        self.is_read_tool, self.is_wait_tool = names("read_tools"), names("wait_tools")
        self.is_program_tool = names("program_tools")
        self.program_commands = patterns("program_commands")
        self.is_search_tool = names("search_tools")
        self.is_xml_call = names("xml_calls")
        self.is_finishing_tool = names("finishing_tools")
        self.wrappers = [tag for row in rows for tag in row.wrappers]
        self.echoes = [row.echo for row in rows if row.echo]
        self.quotes = [lead for row in rows for lead in row.quotes]
        self.compaction = [phrase for row in rows for phrase in row.compaction]
        self.side_calls = [phrase for row in rows for phrase in row.side_calls]
        self.joins = [(re.compile(f"(?m)^(?:{join.start})"), join.end) for row in rows for join in row.joins]
        self.actions = [(re.compile(action.start), action) for row in rows for action in row.actions]

    def matching(self, traits: Traits) -> list[Client]:
        return [row for row in self._describing if traits.fit(row)]
