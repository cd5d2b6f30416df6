"""The guards see calls that are written as XML tags."""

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
