"""The guards see calls that are written as XML tags."""

import itertools

from checkrein.testing import assistant, run, system, user

OPENING = [system("Use the tools."), user("Find the bug.")]


def rounds(paths):
    return [
        message
        for path in paths
        for message in (assistant(f"<show_file><path>{path}</path></show_file>"), user(f"The text of {path}."))
    ]


def test_identical_rounds_are_stopped():
    assert run("defaults", [*OPENING, *rounds(["a.py"] * 30)]).stop is not None


def test_different_rounds_are_steps_and_go_on():
    result = run("defaults", [*OPENING, *rounds(f"{n}.py" for n in range(30))])
    assert result.stop is None
    assert [step.call.input for step in result.history.steps] == [{"path": f"{n}.py"} for n in range(30)]


def test_a_person_who_replies_to_an_answer_in_tags_stays_a_person():
    history = run("defaults", [*OPENING, assistant("<answer>Line 3.</answer>"), user("Why?")]).history
    assert history.messages[-1].kind == "user"


def test_each_call_of_a_reply_is_a_step_and_their_shared_result_is_a_read_if_one_of_them_is():
    reply = assistant("<bash>make</bash>\n<bash>cat f</bash>")
    history = run("defaults", [*OPENING, reply, user("Built.\nThe text of f.")]).history
    make, cat = history.steps
    assert (make.call.arguments, make.call.runs_program, make.call.reads_file) == ("make", True, False)
    assert (cat.call.arguments, cat.call.runs_program, cat.call.reads_file) == ("cat f", False, True)
    assert make.turn == cat.turn and make.result.index == cat.result.index
    assert (history.messages[-1].call.reads_file, history.messages[-1].call.runs_program) == (True, False)


def test_many_calls_in_one_reply_are_one_round_and_one_failure():
    reply = assistant("\n".join(["<bash>make</bash>"] * 12))
    assert run("defaults", [*OPENING, reply, user("Error: no makefile")]).stop is None


def test_the_same_calls_in_another_order_are_no_progress():
    calls = ["<bash>make</bash>", "<bash>make test</bash>", "<bash>make lint</bash>"]
    replies = [assistant("\n".join(order)) for order in itertools.permutations(calls)]
    messages = [message for reply in replies for message in (reply, user("Nothing to be done."))]
    assert run("defaults", [*OPENING, *messages]).stop.reason == "loop_detected"
