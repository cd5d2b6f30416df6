"""What a list of policies saves on the recorded runs: `python -m tests.bench.savings [LIST ...]`.

Cost is input cost under a prompt cache: whole messages shared with the request before cost 0.1 a token, the rest 1.25.
Names are the words of 8 or more letters, digits or `_` in the agent's next reply that it can only have learnt from
tool results; one is kept if the forwarded request still holds it. Neither shows whether the task would still be solved.
"""

import functools
import itertools
import re
import sys
import time
from dataclasses import dataclass
from importlib.resources import files

from ruamel.yaml import YAML

from checkrein import count_tokens
from checkrein.testing import Trial
from checkrein_policies.tool_output import ToolOutput
from checkrein_policies.tracebacks import Tracebacks
from tests.support.data import records

CACHED, FRESH = 0.1, 1.25
DEARER = 1.05
GUARDS = {"errors", "loops", "final_answer"}


@dataclass
class Savings:
    runs: int = 0
    cost_before: float = 0
    cost_after: float = 0
    names: int = 0
    names_kept: int = 0
    dearer_runs: int = 0

    @property
    def saved(self):
        return 1 - self.cost_after / self.cost_before

    @property
    def kept(self):
        return self.names_kept / self.names


@functools.lru_cache(4096)
def words(text):
    return frozenset(re.findall(r"[A-Za-z0-9_]{8,}", text))


def text_of(message):
    calls = [call["function"] for call in message.get("tool_calls") or []]
    return "\n".join([message.get("content") or "", *(f"{call['name']} {call['arguments']}" for call in calls)])


def cost(requests):
    """Of a run's requests, each a list of its messages' texts."""
    total, before = 0, []
    for request in requests:
        shared = 0
        while shared < min(len(before), len(request)) and before[shared] == request[shared]:
            shared += 1
        total += CACHED * sum(map(count_tokens, request[:shared])) + FRESH * sum(map(count_tokens, request[shared:]))
        before = request
    return total


def names_needed(run):
    """For each of the agent's replies."""
    learnt, known, acted = set(), set(), False
    for message in run["messages"]:
        found = words(text_of(message))
        if message["role"] == "assistant":
            acted = True
            yield (found & learnt) - known
        is_result = message["role"] == "tool" or (message["role"] == "user" and acted and run["protocol"] == "text")
        (learnt if is_result else known).update(found)


def forwarded(trial, run):
    """The request before each of the agent's replies, as it reaches the model."""
    messages = run["messages"]
    return [
        [text_of(sent) for sent in trial.send(messages[:at], replies=[message], model=run["model"]).forwarded]
        for at, message in enumerate(messages)
        if message["role"] == "assistant"
    ]


@functools.cache
def editors(name):
    """A list without its guards, whose stops would pass for savings, and `cache`, which `cost` takes for granted."""
    entries = YAML(typ="safe").load(files("checkrein.plugins").joinpath("lists.yaml").read_text())[name]
    classes = {"tracebacks": Tracebacks, "tool_output": ToolOutput}
    return [classes[entry.pop("use")](**entry) for entry in entries if entry["use"] not in (*GUARDS, "cache")]


def measure(name, runs):
    savings = Savings()
    for run in runs:
        messages = run["messages"]
        texts = [text_of(message) for message in messages]
        requests = forwarded(Trial(*editors(name)), run)
        before = cost(texts[:at] for at, message in enumerate(messages) if message["role"] == "assistant")
        after = cost(requests)
        savings.runs += 1
        savings.cost_before += before
        savings.cost_after += after
        savings.dearer_runs += after > before * DEARER
        for needed, request in zip(names_needed(run), requests, strict=True):
            savings.names += len(needed)
            savings.names_kept += sum(any(word in words(text) for text in request) for word in needed)
    return savings


def trace_steps():
    """Each recorded trace, with the messages that put it in its place: the task, its call and its result."""
    runs = {run["id"]: run["messages"] for run in records("runs")}
    for trace in records("traces"):
        messages = runs[trace["run"]]
        at = next(at for at, message in enumerate(messages) if message.get("content") == trace["text"])
        call = max(before for before in range(at) if messages[before]["role"] == "assistant")
        yield [{"role": "user", "content": "Go."}, *messages[call : at + 1]]


def trace_savings(mode):
    """For each recorded trace: whether its step is a known read, and its tokens before and after `tracebacks`."""
    trial = Trial(Tracebacks(mode=mode))
    for messages in trace_steps():
        result = trial.send(messages)
        before, after = messages[-1]["content"], result.forwarded[-1]["content"]
        yield result.history.steps[-1].call.reads_file, count_tokens(before), count_tokens(after)


def main(lists):
    for mode in ("trim", "message"):
        found = list(trace_savings(mode))
        for label, sizes in (("all", found), ("no known read", [size for size in found if not size[0]])):
            change = sum(after for *_, after in sizes) / sum(before for _, before, _ in sizes) - 1
            print(f"tracebacks, {mode}, {label} ({len(sizes)} results): tokens {change:+.1%}")
    for name, data in itertools.product(lists, ["runs", "terminal"]):
        start = time.process_time()
        found = measure(name, records(data))
        print(
            f"{name} on {data}: cost {-found.saved:+.1%}, names kept {found.kept:.1%} "
            f"({found.names_kept} of {found.names}), {found.dearer_runs} of {found.runs} runs over 5% dearer, "
            f"{time.process_time() - start:.0f} s of CPU",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or ["defaults", "lean"])
