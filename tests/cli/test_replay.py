import codecs
import gzip
import json

import pytest

from checkrein import count_tokens
from checkrein.testing import assistant, step, user
from tests.support.agent import ERRORS, Agent
from tests.support.model import Turn

LOOP = {
    "id": "loop",
    "model": "gpt-4o",
    "messages": [user("Find it."), *(m for _ in range(8) for m in step("search", {}, "Nothing."))],
}
SHORT = {
    "id": "kurz ü",
    "model": "own",
    "messages": [user("one two"), assistant("three"), user("four five six"), assistant("Done.")],
}
LINES = "".join(json.dumps(run, ensure_ascii=False) + "\n" for run in (LOOP, SHORT))


@pytest.fixture
def replay(cli, tmp_path):
    def run(content, *flags, **options):
        (tmp_path / "runs").write_bytes(content if isinstance(content, bytes) else content.encode())
        result = cli("replay", "runs", "--json", *flags, **options)
        return result.stderr if result.exit_code else json.loads(result.stdout)

    return run


def test_it_reports_cost_under_a_cache_and_where_a_run_would_stop(replay, cli):
    report = replay(LINES)
    loop, short = report["runs"]
    assert (loop["stop_reason"], loop["stop_call"], loop["calls_before"], loop["calls_after"]) == (
        "loop_detected",
        6,
        8,
        5,
    )
    # Two tokens are written to the cache; then they are read, and four more written.
    assert (short["stop_reason"], short["tokens_after"], short["cost_after"]) == (
        None,
        8,
        pytest.approx(2 * 1.25 + 0.2 + 4 * 1.25),
    )
    assert (report["total"]["runs"], report["total"]["stopped"], report["total"]["unpriced_runs"]) == (2, 1, 1)
    assert "stopped at call 6: loop_detected" in cli("replay", "runs").stdout


def test_savings_add_up_by_policy(replay):
    noisy = "\x1b[32mok\x1b[0m\n" * 50
    run = {
        "model": "gpt-4o",
        "messages": [user("Test."), *step("test", {}, noisy), *step("lint", {}, "ok"), assistant("Done.")],
    }
    (played,) = replay(json.dumps(run))["runs"]
    saved = 2 * (count_tokens(noisy) - count_tokens("ok\n" * 50 + "[colour codes removed]\n"))
    assert played["saved"] == {"tool_output": saved} and played["tokens_before"] - played["tokens_after"] == saved


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + LINES.encode(),
        LINES.replace("\n", "\r\n\r\n"),
        "\n\n" + LINES.rstrip(),
        gzip.compress(codecs.BOM_UTF8 + LINES.encode()),
        json.dumps([LOOP, SHORT]),
        json.dumps([LOOP, SHORT], indent=2),
        json.dumps(LOOP) + " " * 600_000 + json.dumps({**SHORT, "note": "x" * 600_000}),
    ],
    ids=range(7),
)
def test_a_file_reads_the_same_however_it_was_saved(replay, saved):
    assert replay(saved) == replay(LINES)


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        (b'{"id": "cut", "messages": [', "not JSON"),
        (b'{"id": "cut', "not JSON"),
        (b"hello", "not JSON"),
        (b'"text"', "must be an object"),
        (b'{"id": "x"}', "`messages` must be a list"),
        (b'{"messages": [{"role": "user", "content": "\xff"}]}', "not UTF-8"),
        (b'{"messages": [{"role": "user"}, {"role": "Assistant"}]}', "message 2 has the role 'Assistant'"),
        (b'{"format": 99, "events": []}', "format 99"),
    ],
)
def test_a_bad_line_is_named_by_its_number(replay, bad, said):
    complaint = replay(LINES.encode() + b"\n" + bad + b"\n" + LINES.encode(), status=2)
    assert complaint.startswith("runs: line 4: ") and said in complaint and complaint.count("\n") == 1


def test_a_replay_tells_no_webhook(replay, tmp_path, model):
    (tmp_path / "checkrein.yaml").write_text(f"policies: [loops, {{use: webhook, url: '{model.url}/hook'}}]")
    assert replay(LINES)["total"]["stopped"] == 1 and not model.requests


def decisions(events):
    kept = ("type", "thread", "policy", "action", "message", "count", "tokens_saved", "reason", "detail", "form")
    return [{key: event[key] for key in kept if key in event} for event in events if event["type"] in ("edit", "stop")]


def test_an_export_replays_to_the_decisions_that_it_met_live(host, model, cli, replay, way):
    def script(request):
        if not request.body.get("tools"):
            return Turn("A summary.")
        calls = [("search", {"page": request.number // 3})]
        return Turn(calls=[*calls, ("final_answer", {})] if request.number == 2 else calls, cached=10)

    policies = [
        "defaults",
        {"use": "tool_output", "cut_reads": True},
        {"use": "condense", "trigger_tokens": 700, "keep": 2, "strategy": "summarize"},
        {"use": "budget", "tokens": 9_000, "notify_at": [0.5]},
    ]
    model.script, proxy = script, host(policies=policies, journal={"content": True}, stop={"reply": "error"})
    agent = Agent(proxy.base_url("s"), *way, system="Help.", tools={"search": {}, "final_answer": {}}).hear("Find it.")
    for _ in range(2):
        with pytest.raises(ERRORS):
            agent.run(lambda step: "\x1b[1mNothing\x1b[0m on this page. " * 20)
        proxy.admin("/sessions/s/resume", {"tokens": 2_000})
    exported = cli("sessions", "export", "s", "--config", proxy.config).stdout
    live = decisions(json.loads(exported)["events"])
    assert {"tool_output", "condense", "budget", "final_answer"} <= {decision["policy"] for decision in live}
    (played,) = replay(exported, "--config", proxy.config)["runs"]
    assert decisions(played["decisions"]) == live and played["stop_reason"] == "token_budget_exceeded"
    assert sum('"Find it."' in content for content in json.loads(exported)["contents"].values()) == 1


def test_an_export_without_content_says_what_to_set(host, cli, replay):
    proxy = host()
    Agent(proxy.base_url()).hear("Hi.").call()
    exported = cli("sessions", "export", "--config", proxy.config)
    assert "content: true" in exported.stderr and "content: true" in replay(exported.stdout, status=2)


def test_a_stop_that_is_lifted_adds_no_cost(host, model, cli, replay):
    model.script = lambda request: Turn(calls=[("search", {"page": request.number})])
    proxy = host(policies=[{"use": "budget", "calls": 2}], journal={"content": True})
    Agent(proxy.base_url("s")).hear("Find it.").run()
    (played,) = replay(cli("sessions", "export", "--config", proxy.config).stdout, "--policies", "none")["runs"]
    assert (played["calls_before"], played["calls_after"], played["stop_reason"]) == (2, 2, None)
    assert played["cost_after"] == played["cost_before"]


def test_a_history_at_the_provider_costs_what_it_would_if_it_were_sent(host, model, cli, replay):
    model.script = Turn("A reply of some words.")
    proxy = host(policies=[], journal={"content": True})
    whole, chained = (Agent(proxy.base_url(name), "responses", system="Be kind.") for name in ("whole", "chained"))
    previous = {}
    for text in ("One question.", "Another, longer question.", "The last."):
        whole.hear(text).call()
        chained.history = []
        previous = {"previous_response_id": chained.hear(text).call(**previous).id}
    one, other = replay(cli("sessions", "export", "--config", proxy.config).stdout)["runs"]
    assert (one["tokens_before"], one["cost_before"]) == (other["tokens_before"], other["cost_before"])


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_file_in_another_encoding_is_refused_with_the_cause(replay, encoding):
    assert "line 1: not UTF-8 text. Save the file as UTF-8." in replay(LINES.encode(encoding), status=2)
