import pytest

from tests.cli.conftest import cli  # noqa: F401

RULES = """
from checkrein import Adjust, Note, Pause, Policy, Refuse, Remove, Replace, Retry

class Stub(Policy):
    at: int

    def before_call(self, call):
        if len(call.history.steps) >= self.at:
            return Replace(call.history.steps[0].result, "(left out)")

class Drop(Policy):
    def before_call(self, call):
        if len(call.history.steps) == 2:
            return Remove(call.history.steps[:1])

class Nudge(Policy):
    def before_call(self, call):
        return Note("Keep it short.")

class Again(Policy):
    def after_call(self, call, reply):
        return Retry("Say it politely.") if reply.text == "No." else None

class Move(Policy):
    to: str

    def before_call(self, call):
        return Adjust(model=self.to) if call.history.steps else None

class Ask(Policy):
    def before_call(self, call):
        return Pause("needs_a_look", "May it go on?\\nrm -r \\x1b[2Jbuild", otherwise=Refuse("not_now", "Not now."))
"""


@pytest.fixture
def rule(tmp_path):
    (tmp_path / "rules.py").write_text(RULES)
    return lambda name, **settings: {"use": f"../rules.py:{name}", "name": name.lower(), **settings}


@pytest.fixture
def show(cli):  # noqa: F811
    """What `sessions show` prints for the session `run`, with single spaces."""

    def shown(proxy, *flags):
        lines = cli("sessions", "show", "run", "--config", proxy.config, *flags).stdout.splitlines()
        return "\n".join(" ".join(line.split()) for line in lines)

    return shown
