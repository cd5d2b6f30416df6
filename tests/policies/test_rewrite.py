import asyncio

import pytest
from pydantic import ValidationError

from checkrein import Message
from checkrein.testing import Trial, assistant, run, step, system, user
from checkrein_policies.rewrite import Rewrite

RETRY = "Error:\nno\nNow let's retry!\n"
HISTORY = [
    system("Be brief."),
    system("Be kind."),
    user("Find it."),
    *step("search", {}, "No hits."),
    assistant("Hm."),
    user("Your last response did not include a function call."),
    assistant("Where?"),
    user("Upstairs."),
    assistant("Looking."),
    user("Observation: dust"),
]


def changed(policy, messages=HISTORY):
    pairs = zip(run(policy, messages).forwarded, messages, strict=True)
    return [sent["content"] for sent, given in pairs if sent != given]


@pytest.mark.parametrize(
    ("target", "texts"),
    [
        ("task", ["Find it. !"]),
        ("system", ["Be brief. !"]),
        ("user", ["Find it. !", "Upstairs. !"]),
        ("tool_result", ["No hits. !", "Observation: dust !"]),
    ],
)
def test_only_the_target_is_edited(target, texts):
    assert changed(Rewrite(target=target, append=" !")) == texts


def test_a_blank_line_separates_unless_the_text_brings_its_own_space():
    assert changed(Rewrite(prepend="First.", append="Last.")) == ["First.\n\nFind it.\n\nLast."]
    assert changed(Rewrite(prepend="Task: ", append="\nLast.")) == ["Task: Find it.\nLast."]


def test_a_request_without_a_system_prompt_gets_one_but_not_from_a_pattern():
    assert run(Rewrite(target="system", append="Be brief."), [user("Hi.")]).forwarded[0] == system("Be brief.")
    assert run(Rewrite(target="system", pattern="^", replace="x"), [user("Hi.")]).forwarded == [user("Hi.")]


def test_a_pattern_edits_every_system_message_and_can_use_its_groups():
    policy = Rewrite(target="system", pattern=r"(Be) (?P<how>\w+)", replace=r"\g<how>: \1")

    assert changed(policy) == ["brief: Be.", "kind: Be."]


def test_all_reaches_every_kind_of_message():
    reminder = user("<system-reminder>\nContents of CLAUDE.md: use sk-1\n</system-reminder>\nFix sk-2.")
    agents = user("# AGENTS.md instructions for /repo\n\n<INSTRUCTIONS>\nsk-3\n</INSTRUCTIONS>")
    messages = [system("sk-4"), agents, reminder, *step("cat", {}, "sk-5"), assistant("It is sk-6."), user("And sk-7?")]

    forwarded = str(run(Rewrite(target="all", pattern=r"sk-\d", replace="[key]"), messages).forwarded)

    assert "sk-" not in forwarded and forwarded.count("[key]") == 7


def test_a_user_message_that_keeps_coming_back_is_still_edited():
    again = [assistant("Done."), user("That is not done yet. Please try again, and use the key sk-abc this time.")]

    forwarded = str(run(Rewrite(target="user", pattern="sk-abc", replace="[key]"), [user("Go."), *again * 4]).forwarded)

    assert forwarded.count("[key]") == 4


def test_an_empty_replacement_deletes():
    assert changed(Rewrite(pattern=" it", replace="")) == ["Find."]


def test_a_retry_message_joined_to_the_task_is_untouched():
    trial = Trial(Rewrite(append=" Use Celsius."))

    assert trial.send([user("New task:\nGo.")]).forwarded == [user("New task:\nGo. Use Celsius.")]
    assert trial.send([user(f"New task:\nGo.\n{RETRY}")]).forwarded == [user(f"New task:\nGo. Use Celsius.\n{RETRY}")]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({}, "changes nothing"),
        ({"target": "all", "append": "a"}, "needs `pattern`"),
        ({"pattern": "a"}, "needs `replace`"),
        ({"replace": "a"}, "needs `pattern`"),
        ({"pattern": "a", "replace": "b", "append": "c"}, "second rewrite"),
        ({"pattern": "(", "replace": ""}, "not a regular expression"),
        ({"pattern": "(a)", "replace": r"\2"}, "doesn't fit"),
        ({"pattern": "(?P<a>a)", "replace": r"\g<b>"}, "doesn't fit"),
        ({"pattern": "a", "replace": r"C:\data"}, "doesn't fit"),
    ],
)
def test_a_wrong_setting_is_refused_at_load(settings, complaint):
    with pytest.raises(ValidationError, match=complaint):
        Rewrite(**settings)


async def test_a_pattern_that_backtracks_without_end_raises_while_other_work_goes_on():
    text = "a" * 80 + "!"
    work = asyncio.ensure_future(Rewrite(pattern="(a|aa)+$", replace="").rewrite(Message(0, "task", text, text, "")))

    for _ in range(5):
        await asyncio.sleep(0.001)

    assert not work.done()
    with pytest.raises(TimeoutError, match="Simplify"):
        await work
