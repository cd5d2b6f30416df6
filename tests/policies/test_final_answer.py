import pytest

from checkrein.testing import Trial, assistant, run, system, tool, user
from checkrein_policies.final_answer import FinalAnswer

TOOLS = [tool("final_answer"), tool("lookup")]
LOOKUP = ("lookup", {"city": "Oslo"})


def final(text):
    return "final_answer", {"answer": text}


def ask(*replies, tools=TOOLS, **settings):
    return run(FinalAnswer(**settings), [user("Go.")], tools=tools, replies=replies)


@pytest.mark.parametrize(
    ("calls", "advice"), [([final("Rain."), final("Sun.")], "Merge"), ([final("Rain."), LOOKUP], "other calls first")]
)
def test_the_model_is_asked_again_and_the_agent_gets_only_that_reply(calls, advice):
    result = ask(assistant("", *calls), assistant("", final("Both.")))

    assert [call.input for call in result.reply.calls] == [{"answer": "Both."}]
    first, (*same, note) = result.requests
    assert same == first
    assert advice in note["content"] and "Rain." in note["content"]


@pytest.mark.parametrize("calls", [[], [final("Sun.")], [LOOKUP, LOOKUP]])
def test_a_sound_reply_costs_no_extra_call(calls):
    assert len(ask(assistant("Well.", *calls)).requests) == 1


@pytest.mark.parametrize("retries", [0, 1, 2])
def test_a_model_that_never_corrects_itself_costs_exactly_the_retries(retries):
    result = ask(assistant("", final("Rain."), final("Sun.")), retries=retries)

    assert (len(result.requests), len(result.reply.calls)) == (1 + retries, 2)


def test_other_frameworks_finishing_tools_are_known():
    twice = assistant("", ("finish", {"message": "a"}), ("finish", {"message": "b"}))

    assert "call finish exactly once" in ask(twice, "Done.", tools=[tool("finish")]).requests[1][-1]["content"]


@pytest.mark.parametrize(
    ("code", "requests"),
    [
        ("final_answer('Rain.')\nfinal_answer('Sun.')", 2),
        ("if wet:\n    final_answer('Rain.')\nelse:\n    final_answer('Sun.')", 1),
        ("sky = lookup('Oslo')\nfinal_answer(sky)", 1),
    ],
)
def test_code_is_withdrawn_only_if_it_surely_answers_twice(code, requests):
    prompt = system("You can solve any task using code blobs. End with final_answer(result).")
    replies = [f"Thought: so.\n<code>\n{code}\n</code>", "<code>\nfinal_answer('Both.')\n</code>"]

    result = Trial(FinalAnswer()).send([prompt, user("Go.")], replies=replies)

    assert (len(result.requests), result.reply.text) == (requests, replies[requests - 1])
