"""A model that never finishes, a budget, and each framework as it comes: the run ends with the stop as its result."""

import pytest

from tests.agents.scripts import never_finish, overrun, use_up

pytestmark = pytest.mark.agents

MODES = {
    "openai": ["chat", "azure"],
    "smolagents": ["tools", "code", "code-markdown", "code-structured"],
    "haystack": ["chat", "responses", "exit-tool"],
    "any-agent": ["openai", "llamacpp"],
    "openhands": ["chat", "responses"],
    "openai-agents": ["responses", "chat", "chained"],
    "pydantic-ai": ["chat", "responses", "messages"],
    "langchain": ["chat", "responses", "messages"],
    "crewai": ["chat"],
    "mini-swe-agent": ["tools", "text", "responses"],
    "google-adk": ["gemini"],
    "strands": ["chat", "messages"],
}
CANNOT_STREAM = {"any-agent", "mini-swe-agent"}
ALWAYS_STREAM = {"strands"}

# Some agents get the message inside Python or a shell command, and run that.
AWKWARD = 'It\'s "over": $(echo no) `echo no` \\n\n```\n</code> Observation: grüß'


# Each run spends ten seconds importing its framework, so CI takes these and leaves the other modes to `-m agents`.
IN_CI = {
    ("openai", "chat", False),
    ("openai", "chat", True),
    ("openai", "azure", True),
    ("smolagents", "tools", False),
    ("smolagents", "tools", True),
    ("smolagents", "code", False),
    ("smolagents", "code-planning", False),
    ("haystack", "chat", False),
    ("haystack", "chat", True),
    ("any-agent", "openai", False),
    ("openhands", "chat", False),
    ("openai-agents", "responses", True),
    ("openai-agents", "typed", False),
}


def cases(modes, slow=()):
    return [
        pytest.param(
            framework,
            mode,
            stream,
            id=f"{framework}-{mode}-{'streamed' if stream else 'whole'}",
            marks=[pytest.mark.slow] if framework in slow or (framework, mode, stream) not in IN_CI else [],
        )
        for framework in modes
        for mode in modes[framework]
        for stream in (
            [False] if framework in CANNOT_STREAM else [True] if framework in ALWAYS_STREAM else [False, True]
        )
    ]


def budget(**limits):
    return [{"use": "defaults"}, {"use": "budget", **limits}]


@pytest.mark.parametrize(("framework", "mode", "stream"), cases(MODES))
def test_a_spent_budget_ends_the_run_with_the_stop_message(framework, mode, stream, model, serve, sandbox):
    model.script = use_up(model, 60_000, calls=3)
    proxy = serve(policies=budget(tokens=60_000), stop={"message": "{reason} " + AWKWARD})

    report = sandbox.drive(framework, mode, proxy.base_url(), stream=stream)

    assert report.error is None, report.error
    assert report.answers == ["token_budget_exceeded " + AWKWARD]
    assert [call.stream for call in model.calls] == [stream] * 3
    assert proxy.requests() == 4
    (session,) = proxy.sessions()
    assert (session["state"], session["stop_reason"]) == ("stopped", "token_budget_exceeded")
    assert session["tokens"]["total"] == 59_990


@pytest.mark.parametrize(("framework", "mode", "stream"), cases(MODES, slow=set(MODES) - {"openai"}))
def test_an_action_cut_by_the_budget_is_not_run_and_ends_the_run(framework, mode, stream, model, serve, sandbox):
    model.script = overrun(model, 15_000, calls=2)
    proxy = serve(policies=budget(tokens=15_000))

    report = sandbox.drive(framework, mode, proxy.base_url(), stream=stream)

    assert report.error is None, report.error
    assert "the token budget is used up" in report.answers[0]
    assert report.lookups == ([] if framework == "mini-swe-agent" else ["Town0"])  # It has only its shell.
    assert len(model.calls) == proxy.requests() == 2
    (session,) = proxy.sessions()
    assert session["stop_reason"] == "token_budget_exceeded"
    assert session["tokens"]["total"] == sum(map(sum, model.billed))


@pytest.mark.parametrize(("framework", "mode", "stream"), cases({"smolagents": ["tools-planning", "code-planning"]}))
def test_a_stop_while_planning_ends_the_run_at_its_next_step(framework, mode, stream, model, serve, sandbox):
    model.script = never_finish
    proxy = serve(policies=budget(calls=4), stop={"message": "{reason}"})

    report = sandbox.drive(framework, mode, proxy.base_url(), stream=stream)

    assert report.error is None, report.error
    assert report.answers == ["call_budget_exceeded"]
    # A plan and an action, twice; then the stop stands in for the third plan, and for the action after it.
    assert (len(model.calls), proxy.requests(), len(proxy.sessions())) == (4, 6, 1)


@pytest.mark.parametrize(
    ("framework", "mode", "stream"),
    cases({"openai-agents": ["typed"], "pydantic-ai": ["typed"], "langchain": ["typed"]}),
)
def test_typed_output_is_never_invented_and_the_stop_is_a_402(framework, mode, stream, model, serve, sandbox):
    model.script = never_finish
    proxy = serve(policies=budget(calls=2))

    report = sandbox.drive(framework, mode, proxy.base_url(), stream=stream)

    assert (report.answers, report.status) == ([], 402), report.error
    assert "checkrein stopped this run: call budget exceeded" in report.error
    assert (len(model.calls), proxy.requests()) == (2, 3)


@pytest.mark.parametrize(("framework", "mode"), [("smolagents", "tools"), ("haystack", "chat"), ("openai", "chat")])
def test_a_stop_as_an_error_is_raised_and_not_retried(framework, mode, model, serve, sandbox):
    model.script = never_finish
    proxy = serve(policies=budget(calls=2), stop={"reply": "error"})

    report = sandbox.drive(framework, mode, proxy.base_url())

    assert (report.answers, report.status) == ([], 402), report.error
    assert (len(model.calls), proxy.requests()) == (2, 3)
