import json
import re

import pytest

from checkrein import Message, ToolCall, count_tokens
from checkrein.testing import assistant, run, step, system, user
from checkrein_policies.tool_output import ToolOutput

GAP = re.compile(r"\[(\d+) lines? cut.*\]")


def rewrite(text, *, tool="bash", read=False, **settings):
    call = ToolCall("c1", tool, "{}", reads_file=read, runs_program=not read)
    return ToolOutput(**settings).rewrite(Message(0, "tool_result", text, text, "", call=call))


def log(count, **lines):
    """Dull lines, with others in their place where asked: `log(100, at50="boom")`."""
    return "\n".join(lines.get(f"at{at}", f"step {at} of the job went well") for at in range(count))


def tqdm(percent, label="train"):
    return f"{label}: {percent:3}%|██   | {percent}/100 [00:01<00:02, 5.00it/s]"


@pytest.mark.parametrize(
    ("text", "shown", "removed"),
    [
        ("\x1b[1;31mred\x1b[0m and plain", "red and plain", "colour codes"),
        ("\x1b]8;;file:///a\x1b\\link\x1b]8;;\x07\x1b(B", "link", "colour codes"),
        ("get 10%\rget 60%\rget 100%\nok", "get 100%\nok", "redrawn lines"),
        ("get 10%\rget 100%\r\nok\r\n", "get 100%\r\nok\r\n", "redrawn lines"),
        ("row 1\rrow 2\rrow 3\rdone", "done", "redrawn lines"),
        ("collecting ... \rcollected 3 items", "collected 3 items", "redrawn lines"),
        ("build -\b\\\b|\bdone", "build done", "redrawn lines"),
        ("OSError: disk 99% full\rget 10%\rget 20%", "OSError: disk 99% full\rget 20%", "redrawn lines"),
        (f"{tqdm(1)}\n\n{tqdm(50)}\x1b[A\n{tqdm(100)}\nend", f"{tqdm(100)}\nend", "colour codes and redrawn lines"),
        (
            f"{tqdm(1)}\n{tqdm(100)}\n{tqdm(2)}\n{tqdm(9, 'test')}",
            f"{tqdm(100)}\n{tqdm(2)}\n{tqdm(9, 'test')}",
            "redrawn lines",
        ),
    ],
)
def test_what_a_terminal_would_not_show_is_dropped_and_a_last_line_says_so(text, shown, removed):
    assert rewrite(f"{text}\n" * 5) == f"{shown}\n" * 5 + f"[{removed} removed]\n"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "plain output\n",
        "\x1b[31mshorter than its mark",
        "name,share\rAda,10%\rBo,20%\rCy,70%\r" * 9,
        "cpu 10%\r\ncpu 20%\r\n",
        "name,age\rAda,36\rAlan,41\r",
        r"print('\x1b[31m', '\u001b[0m', '50%\r')",
        f"{tqdm(1)}saved the model\n{tqdm(2)}",
        '{ "path": "C:\\\\repo\\\\bin", "n": 1.10 }',
    ],
)
def test_a_result_with_nothing_to_drop_is_left(text):
    assert rewrite(text) is None


def test_only_tool_results_change():
    text = "\x1b[31m" * 9 + "red"
    said = [system(text), user(text), assistant(text), user(text)]
    forwarded = run(ToolOutput(), [*said, *step("bash", {"command": "make"}, text)]).forwarded
    assert forwarded[:4] == said
    assert forwarded[-1]["content"] == "red\n[colour codes removed]"


def test_an_ignored_tool_is_left():
    assert rewrite(log(500), tool="db_dump", max_tokens=200, ignore_tools=["db_*"]) is None
    assert rewrite(log(500), tool="search", max_tokens=200, ignore_tools=["db_*"]) is not None


def test_a_read_stays_exactly_as_it_is_unless_reads_are_cut():
    assert rewrite("10%\r" * 9 + "20%", read=True) is None
    assert rewrite("10%\r" * 9 + "20%", read=True, cut_reads=True) == "20%\n[redrawn lines removed]"


def test_a_read_is_held_to_max_tokens_but_not_to_the_limit_for_logs():
    assert count_tokens(rewrite(log(500), read=True, max_tokens=200)) <= 200
    assert rewrite(log(500), read=True, cut_reads=True, max_log_tokens=200) is None
    assert count_tokens(rewrite(log(500), max_log_tokens=200)) <= 200


def test_the_limit_is_inclusive_and_counts_tokens_not_characters():
    text = "𓀀" * 100
    assert rewrite(text, max_tokens=count_tokens(text)) is None
    assert rewrite(text, max_tokens=count_tokens(text) - 1) is not None


def test_a_cut_keeps_the_head_and_the_tail_and_says_how_to_ask_for_less():
    cut = rewrite(log(2000), max_tokens=500)
    assert cut.startswith(log(5))
    assert cut.endswith("step 1998 of the job went well\nstep 1999 of the job went well")
    assert cut.count("ask for less") == 1
    assert 250 <= count_tokens(cut) <= 500


@pytest.mark.parametrize(
    "line",
    [
        "ValueError: no",
        "django.db.utils.Broken: no",
        "E       assert 1 == 2",
        "Caused by: java.io.Oops",
        "a.c:3:1: error: no",
        "FAILED t.py::a",
        "    def go(x):",
        "wrote out/a.csv",
        "the retry_budget is gone",
        "<returncode>1</returncode>",
    ],
)
def test_a_telling_line_in_the_middle_stays(line):
    assert line in rewrite(log(2000, at900=line), max_tokens=300).split("\n")


def test_an_exception_of_any_name_stays_with_its_innermost_frame():
    trace = '  File "a", line 3, in f\n    go()\nJob: 7'
    assert trace in rewrite(log(2000, at900=trace), max_tokens=300)


def test_a_flood_of_one_exception_does_not_hide_another():
    lines = [f"TimeoutError: try {at}" for at in range(2000)]
    lines[700] = "KeyError: 'region'"
    assert "KeyError: 'region'" in rewrite("\n".join(lines), max_tokens=200)


def test_exceptions_come_before_lines_that_are_full_of_names():
    lines = [f"alpha_{at:x} beta_{at:x} gamma_{at:x}" for at in range(1000)]
    raised = [f"KeyError: {at}" for at in range(20)]
    lines[25::50] = raised
    assert set(raised) <= set(rewrite("\n".join(lines), max_tokens=400).split("\n"))


@pytest.mark.parametrize(
    ("before", "after"), [("<returncode>1</returncode>\n<output>\n", "\n</output>"), ("Observation: ", "")]
)
@pytest.mark.parametrize("body", [log(2000), "x" * 50_000], ids=["lines", "one line"])
def test_a_wrapper_survives(before, body, after):
    cut = rewrite(before + body + after, max_tokens=200)
    assert cut.startswith(before)
    assert cut.endswith(after)


def test_one_enormous_line_keeps_its_ends_and_its_exception_and_counts_what_is_cut():
    text = "BEGIN " + "so it goes, " * 9000 + "KeyError: 'region', " + "so it goes, " * 9000 + "END"
    cut = rewrite(text, max_tokens=400)
    assert cut.startswith("BEGIN ")
    assert cut.endswith("END")
    assert "KeyError: 'region'" in cut
    gap = re.compile(r"\[(\d+) characters cut[^]]*\]")
    assert len(gap.sub("", cut)) + sum(map(int, gap.findall(cut))) == len(text)


def test_codes_escaped_in_json_are_dropped_and_the_rest_stays_as_written():
    text = '{ "z": 1.10,  "out": "\\u001b[31mno\\u001b[0m\\n' + "1%\\r" * 20 + '9%", "a": "\\u00e9" }'
    mark = "[colour codes and redrawn lines removed]"
    assert rewrite(text) == '{ "z": 1.10,  "out": "no\\n9%\\n' + mark + '", "a": "\\u00e9" }'


def test_json_that_fits_without_its_spacing_says_that_the_spacing_went():
    numbers = list(range(100))
    assert json.loads(rewrite(json.dumps(numbers, indent=8), max_tokens=250)) == [*numbers, "[spacing removed]"]


@pytest.mark.parametrize("limit", ["max_tokens", "max_log_tokens"])
def test_a_long_string_in_json_is_cut_by_its_lines(limit):
    text = json.dumps({"output": log(2000, at900="KeyError: 'x'"), "returncode": 1})
    cut = json.loads(rewrite(text, **{limit: 300}))
    assert list(cut) == ["output", "returncode"]
    assert cut["returncode"] == 1
    assert "\nKeyError: 'x'\n" in cut["output"]
    assert "ask for less" in cut["output"]


def test_a_long_array_keeps_whole_items_from_both_ends_and_the_one_that_failed():
    rows = [{"id": at, "state": "fine"} for at in range(3000)]
    rows[1500]["state"] = "OSError: disk full"
    text = rewrite(json.dumps({"rows": rows, "next": "abc"}), max_tokens=400)
    cut = json.loads(text)
    kept = [row for row in cut["rows"] if isinstance(row, dict)]
    gaps = [int(re.match(r"\[(\d+) items cut", row)[1]) for row in cut["rows"] if isinstance(row, str)]
    assert all(row == rows[row["id"]] for row in kept)
    assert {0, 1, 1500, 2999} <= {row["id"] for row in kept}
    assert len(kept) + sum(gaps) == 3000
    assert cut["next"] == "abc"
    assert text.count("ask for less") == 1


def test_an_object_with_too_many_keys_keeps_some_in_their_order():
    cut = json.loads(rewrite(json.dumps({f"k{at}": at for at in range(3000, 0, -1)}), max_tokens=300))
    numbers = [value for value in cut.values() if isinstance(value, int)]
    assert numbers == sorted(numbers, reverse=True)
    assert (numbers[0], numbers[-1]) == (3000, 1)
    assert any(f"[{3000 - len(numbers)} keys cut" in str(value) for value in cut.values())


def test_numbers_and_odd_strings_in_cut_json_stay_as_written():
    start = '{"big":123456789012345678901234567890,"exact":0.10000000000000000001,"far":1E400,"lone":"\\ud800",'
    assert rewrite(start + f'"text":{json.dumps(log(2000))}}}', max_tokens=400).startswith(start)


@pytest.mark.parametrize("value", ["", None, []])
def test_a_small_value_under_a_long_key_stays_whole(value):
    key = "word " * 300
    cut = json.loads(rewrite(json.dumps({key: value, "output": "x y " * 500}), max_tokens=500))
    assert cut[key] == value


def test_a_key_is_not_tidied_however_far_off_its_colon_is():
    assert rewrite('{"' + "\\u001b[31m" * 9 + 'name"' + " " * 30 + ": 1}") is None


def test_json_data_is_not_held_to_the_limit_for_logs():
    assert rewrite(json.dumps(list(range(1000))), max_log_tokens=100) is None


def test_deeply_nested_json_stays_json():
    cut = rewrite("[" * 700 + json.dumps(log(500)) + "]" * 700, max_tokens=200)
    assert json.loads(cut)
    assert count_tokens(cut) <= 200


def test_each_gap_says_how_many_lines_it_stands_for():
    lines = rewrite(log(2000, at500="KeyError: 1", at900="def go():"), max_tokens=300).split("\n")
    assert sum(int(gap[1]) if (gap := GAP.fullmatch(line)) else 1 for line in lines) == 2000


def test_a_huge_dull_text_keeps_what_is_new_in_its_middle_and_counts_every_line():
    telling = {"at20000": "KeyError: 'region'", "at30000": "the retry_budget is gone"}
    lines = rewrite(log(50_000, **telling), max_tokens=300).split("\n")
    assert set(telling.values()) <= set(lines)
    assert sum(int(gap[1]) if (gap := GAP.fullmatch(line)) else 1 for line in lines) == 50_000


@pytest.mark.parametrize("start", ["--- a/x.py\n@@ -1,2 +1,2 @@\n", "x.py\n     1\timport os\n"])
def test_a_diff_or_a_listing_is_not_held_to_the_limit_for_logs(start):
    assert rewrite(start + log(500), max_log_tokens=100) is None


def test_a_text_full_of_names_fills_its_room_and_a_repetitive_one_does_not():
    varied = "\n".join(f"load_{chr(97 + at % 26)}_{at // 26}" for at in range(2000))
    assert count_tokens(rewrite(varied, max_tokens=1000)) > 900
    assert count_tokens(rewrite(log(2000), max_tokens=1000)) < 700
