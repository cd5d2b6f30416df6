import pytest

from tests.support.agent import ERRORS, Agent
from tests.support.model import Turn


def session_for(url, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Agent(url, headers=headers).hear("Hi.").call().headers["x-checkrein-session"]


def test_the_first_id_that_is_given_wins(host):
    proxy = host()
    assert session_for(proxy.base_url("path"), x_checkrein_session="header", x_session_id="own") == "path"
    assert session_for(proxy.base_url(), x_checkrein_session="header", x_session_id="own") == "header"
    for header in ("x_session_id", "x_claude_code_session_id", "session_id", "x_litellm_session_id"):
        assert session_for(proxy.base_url(), **{header: "own"}) == "own"
    assert session_for(host(sessions={"fixed": "job-7"}).base_url("path"), x_checkrein_session="header") == "job-7"


def test_user_and_cache_key_are_not_ids(host):
    proxy = host()
    for _ in range(2):
        Agent(proxy.base_url(), user="ada", prompt_cache_key="shared").hear("Hi.").call()
    assert len(proxy.sessions()) == 2


def test_sub_agents_land_on_their_first_ancestor(host):
    url = host().base_url()
    assert session_for(url, x_session_id="child", x_parent_session_id="root") == "root"
    assert session_for(url, x_session_id="grandchild", x_parent_session_id="child") == "root"


def test_any_printable_id_can_be_read_back(host):
    proxy, name = host(), "nächtlich/7 <b>?#%"
    session_for(proxy.base_url(name))
    assert proxy.session(name)["calls"] == 1


def test_an_empty_id_in_the_path_is_refused(host, model):
    proxy = host()
    reply = proxy.http.post(f"{proxy.url}/s//v1/chat/completions", json={"model": "gpt-4o", "messages": []})
    assert (reply.status_code, reply.json()["error"]["code"], model.calls) == (400, "invalid_session_id", [])


def test_require_id_refuses_inference(host, model):
    proxy = host(sessions={"require_id": True})
    with pytest.raises(ERRORS, match="needs a session id"):
        session_for(proxy.base_url())
    assert session_for(proxy.base_url("s")) == "s" and len(model.calls) == 1


def continued(agent, said, result="Nothing."):
    agent.history = []
    agent.answer(said, result) if said.calls else agent.hear(result)
    return agent.call(previous_response_id=said.id)


@pytest.mark.parametrize("stream", [False, True])
def test_a_loop_is_seen_through_previous_response_id_and_a_person_can_go_on(host, model, stream):
    model.script, proxy = Turn(calls=[("search", {"q": "same"})]), host()
    agent = Agent(proxy.base_url(), "responses", stream).hear("Find it.")
    ids = [(said := agent.call()).id]
    while said.calls and len(ids) < 20:
        ids.append((said := continued(agent, said)).id)
    assert said.headers["x-checkrein-stop"] == "loop_detected" and len(model.calls) == 5
    assert sum("[checkrein]" in call.text for call in model.calls) == 1
    proxy.restart()
    assert continued(agent, said, "Try another way.").calls
    # The provider never saw the stop, so it gets the last id that it knows and all that it missed.
    body = model.calls[-1].body
    assert body["previous_response_id"] == ids[-2]
    assert [item.get("type") or item["role"] for item in body["input"]] == ["function_call_output", "assistant", "user"]
    assert [(session["calls"], session["threads"]) for session in proxy.sessions()] == [(6, 1)]


def test_the_history_at_the_provider_is_reserved_too(host, model):
    model.script, proxy = Turn("Hi.", input=600, output=10), host(policies=[{"use": "budget", "tokens": 1_000}])
    agent = Agent(proxy.base_url(), "responses", tools={}).hear("word " * 590)
    assert "Stopped" in continued(agent, agent.call(), "More.").text and len(model.calls) == 1


def test_a_conversation_is_one_session(host):
    proxy = host()
    for name in ("conv_1", "conv_2", "conv_1"):
        Agent(proxy.base_url(), "responses", conversation=name).hear("Hi.").call()
    assert sorted(session["calls"] for session in proxy.sessions()) == [1, 2]


def test_a_retried_stream_can_be_continued_by_the_id_that_the_client_saw(host, model):
    model.script = [Turn("Both.", [("search", {}), ("final_answer", {})]), Turn(calls=[("search", {})]), Turn("Done.")]
    agent = Agent(host().base_url(), "responses", True, tools={"search": {}, "final_answer": {}}).hear("Go.")
    said = agent.call()
    continued(agent, said)
    provider_ids = list(model._responses)
    assert (said.id, model.calls[2].body["previous_response_id"]) == tuple(provider_ids[:2])


@pytest.mark.parametrize("own", [[], [{"role": "system", "content": "Help."}]])
def test_a_system_prompt_of_ours_is_there_once_on_every_turn(host, model, own):
    proxy = host(policies=[{"use": "rewrite", "target": "system", "append": "Be safe."}])
    agent = Agent(proxy.base_url(), "responses")
    agent.history = list(own)
    continued(agent, agent.hear("Hi.").call(), "More.")
    # The provider keeps a system message, but not `instructions`.
    assert [call.text.count("Be safe.") for call in model.calls] == [1, 0 if own else 1]


def test_a_conversation_is_not_told_again_what_it_took_in_with_the_last_word(host, model):
    model.script = lambda request: Turn("My best answer." if "[checkrein]" in request.text else "Thinking.")
    proxy = host(policies=[{"use": "budget", "calls": 2}], stop={"reply": "wrap_up"})
    agent, said = Agent(proxy.base_url("s"), "responses", conversation="conv_1"), []
    for text in ("First.", "Second.", "Third."):
        agent.history = []
        said.append(agent.hear(text).call().text)
        if text == "Second.":
            proxy.admin("/sessions/s/resume", {"calls": 5})
    assert said == ["Thinking.", "My best answer.", "Thinking."]
    assert model.calls[-1].body["input"] == [{"role": "user", "content": "Third."}]
