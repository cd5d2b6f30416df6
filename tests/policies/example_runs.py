"""Made-up runs for the guards: healthy ones that must go on, and stuck ones that must be stopped.

A run is a function from a round's number to that round's steps.
"""

import json
from typing import NamedTuple

ROUNDS = 12
WORDS = "amber birch cedar delta ember fjord grove heron inlet juniper kelp lotus maple nettle".split()  # noqa: SIM905


class Did(NamedTuple):
    tool: str
    arguments: dict
    result: str
    image: int | None = None
    """Which picture comes with the result."""


def sh(command, output="", status=0, **more):
    return Did("bash", {"command": command, **more}, f"Exit code {status}\n{output}" if status else output)


def edit(n, path="app.py"):
    return Did("edit", {"path": path, "old": f"{WORDS[n]}()", "new": f"{WORDS[n]}(strict=True)"}, "Edited.")


def read(path, text):
    return Did("read_file", {"path": path}, text)


COMMON = {
    "scroll": lambda n: [Did("computer", {"action": "scroll"}, "", image=n)],
    "click, screenshot": lambda n: [
        Did("computer", {"action": "click", "at": [90, 40]}, "Clicked."),
        Did("computer", {"action": "screenshot"}, "", image=n),
    ],
    "edit, passing tests": lambda n: [edit(n), sh("pytest -q", "48 passed in 0.31s")],
    "edit, silent compiler": lambda n: [edit(n), sh("tsc")],
    "failures fall": lambda n: [
        sh(f"sed -i s/{WORDS[n]}/x/ a.py && pytest", f"{14 - n} failed, {n} passed in 1.2s", 1)
    ],
    "searches that find nothing": lambda n: [sh(f"grep -rn {WORDS[n]} src", "", 1)],
    "sleep, then look": lambda n: [sh("cd /repo && sleep 60 && gh run view 7", "* build (ID 7)")],
    "look, then sleep": lambda n: [sh("gh run view 7; sleep 60", "* build (ID 7)")],
    "job status": lambda n: [Did("get_job_status", {"id": 7}, "running")],
    "edit, benchmark": lambda n: [edit(n), sh("./bench", f"median: {900 - 70 * n} ms")],
    "item, list": lambda n: [Did("open", {"item": n}, f"About {WORDS[n]}."), Did("back", {}, "The list of items.")],
}

FURTHER = {
    "bisect": lambda n: [
        sh("make test", "FAIL: test_parse", 2),
        sh("git bisect bad", f"Bisecting: {2 ** (12 - n)} revisions left to test after this"),
    ],
    "rebase through conflicts": lambda n: [
        sh("git add -A && git rebase --continue", f"CONFLICT (content): Merge conflict in {WORDS[n]}.py", 1)
    ],
    "one missing module after another": lambda n: [
        sh(f"pip install -q {WORDS[n]} && python app.py", f"ModuleNotFoundError: No module named '{WORDS[n + 1]}'", 1)
    ],
    "drain a queue": lambda n: [
        Did("next_ticket", {}, f"Ticket {n}: the {WORDS[n]} page is slow"),
        Did("close_current", {}, "ok"),
    ],
    "step in a debugger": lambda n: [Did("debugger", {"command": "next"}, f"> app.py({10 + n})main()")],
    "file issues that differ in title and description": lambda n: [
        Did("create_issue", {"repo": "shop", "title": f"Fix {WORDS[n]}", "description": f"{WORDS[n]} leaks."}, "ok")
    ],
    "add tasks that have only a description": lambda n: [Did("add_task", {"description": f"Port {WORDS[n]}"}, "ok")],
    "write rows": lambda n: [Did("sql", {"query": f"INSERT INTO t VALUES ({n})"}, "1 row affected")],
    "compare pairs of files": lambda n: [sh(f"diff old/{WORDS[n]} new/{WORDS[n]}", f"1c1\n< {n}\n---\n> {n + 1}", 1)],
    "probe for installed programs": lambda n: [sh(f"which {WORDS[n]}", "", 1)],
    "check links, of which all are dead": lambda n: [
        Did("fetch", {"url": f"https://example.org/{WORDS[n]}"}, "Error: 404 Not Found"),
        Did("append", {"path": "dead.txt", "text": WORDS[n]}, "ok"),
    ],
    "wait for a port": lambda n: [sh("sleep 5; curl -sS localhost:8000", "curl: (7) Connection refused", 7)],
    "watch a pod start": lambda n: [sh("kubectl get pod web -o json", '{"status": {"phase": "Pending"}}')],
    "wait for two jobs": lambda n: [
        Did("job", {"id": 1}, '{"state": "in_progress"}'),
        Did("job", {"id": 2}, '{"state": "queued"}'),
    ],
    "commit each change": lambda n: [
        edit(n),
        sh("ruff check .", "All checks passed!"),
        sh("git add -A"),
        sh("git status --short", "M  app.py"),
        sh("git commit -qm wip"),
    ],
    "reread the plan before each part": lambda n: [
        read("PLAN.md", "Port every module."),
        read(f"{WORDS[n]}.py", f"def {WORDS[n]}(): ..."),
    ],
    "try fixes for one stubborn test": lambda n: [
        edit(n),
        sh("pytest -q", "FAILED test_a.py::test_go - assert 1 == 2\n1 failed in 0.2s", 1),
    ],
    "sample a latency": lambda n: [sh("./measure --once", f"p99 latency: {200 + 37 * n % 90} ms")],
    "walk down a corridor": lambda n: [Did("move", {"to": "north"}, json.dumps({"x": 0, "y": n, "sees": "walls"}))],
    "delete in batches": lambda n: [
        Did("sql", {"query": "DELETE FROM logs LIMIT 1000"}, "1000 rows affected"),
        Did("sql", {"query": "VACUUM"}, "ok"),
        Did("sql", {"query": "SELECT count(*) FROM logs"}, str(50_000 - 1_000 * n)),
    ],
}

REMINDER = "\n\n<system-reminder>\n<total_tokens>{} tokens left</total_tokens>\n</system-reminder>"

STUCK = {
    "reworded label": lambda n: [sh("make", "Nothing to be done.", description=f"Build it, the {WORDS[n]} way")],
    "token counter": lambda n: [sh("make", "Nothing to be done." + REMINDER.format(90_000 - 731 * n))],
    "process id": lambda n: [sh("make", f"Output: Nothing to be done.\nProcess Group PGID: {4_000 + 17 * n}")],
    "same image": lambda n: [Did("computer", {"action": "scroll"}, "", image=0)],
    "edit and undo": lambda n: [edit(n % 2), sh("pytest -q", f"1 failed in 0.{n}1s", 1)],
}
