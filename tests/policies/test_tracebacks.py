"""The policy's settings, and traces in the shapes that tools give them."""

import json
import re

import pytest
from pydantic import ValidationError

from checkrein import Message, ToolCall
from checkrein.testing import assistant, run, step, system, user
from checkrein_policies.long_text import PIECE
from checkrein_policies.tracebacks import Tracebacks

TRACE = """\
Traceback (most recent call last):
  File "/srv/shop/checkout.py", line 31, in pay
    receipt = gateway.post(order)
  File "/srv/env/lib/python3.12/site-packages/httpish/client.py", line 210, in post
    return self.request("POST", body)
  File "/srv/env/lib/python3.12/site-packages/httpish/client.py", line 145, in request
    return self.transport.send(request)
  File "/usr/lib/python3.12/socket.py", line 850, in create_connection
    sock.connect(address)
ConnectionRefusedError: [Errno 111] Connection refused
  is the gateway running?"""

TRIMMED = """\
Traceback (most recent call last):
  File "/srv/shop/checkout.py", line 31, in pay
    receipt = gateway.post(order)
  [... 2 library frames (httpish) ...]
  File "/usr/lib/python3.12/socket.py", line 850, in create_connection
    sock.connect(address)
ConnectionRefusedError: [Errno 111] Connection refused
  is the gateway running?"""
PROGRAM = ToolCall("1", "bash", "{}", runs_program=True)


def rewrite(text, call=PROGRAM, **settings):
    return Tracebacks(**settings).rewrite(Message(0, "tool_result", text, text, "", call=call))


def each_line(prefix):
    return lambda text: "\n".join(prefix + line for line in text.split("\n"))


def test_trim_keeps_own_frames_the_innermost_and_the_whole_message():
    assert rewrite(TRACE) == TRIMMED


def test_message_keeps_the_exception_alone():
    assert rewrite(TRACE, mode="message") == "  [... 4 frames ...]\n" + TRACE[TRACE.index("ConnectionRefused") :]


def test_full_changes_nothing():
    assert rewrite(TRACE, mode="full") is None


def test_a_trace_that_python_coloured_is_cut():
    def coloured(text):
        """As Python 3.13 and later print a frame's place."""
        place = r'File (".*"), line (\d+), in (\w+)'
        return re.sub(place, "File \x1b[35m\\1\x1b[0m, line \x1b[35m\\2\x1b[0m, in \x1b[35m\\3\x1b[0m", text)

    assert rewrite(coloured(TRACE)) == coloured(TRIMMED)


def test_only_tool_results_are_cut():
    said = [system(TRACE), user(TRACE), assistant(TRACE), user(TRACE)]
    forwarded = run(Tracebacks(), [*said, *step("pay", {}, TRACE)]).forwarded
    assert forwarded[:4] == said
    assert forwarded[-1]["content"] == TRIMMED


@pytest.mark.parametrize("wrap", [str, json.dumps], ids=["plain", "in JSON"])
@pytest.mark.parametrize("filler", ["a\n", "a"], ids=["short lines", "one line"])
def test_a_trace_is_found_wherever_a_long_text_is_divided(filler, wrap):
    for into_trace in range(0, len(TRACE), 41):
        around = filler * ((PIECE - into_trace) // len(filler)) + "\n"
        assert rewrite(wrap(f"{around}{TRACE}\n{around * 2}")) == wrap(f"{around}{TRIMMED}\n{around * 2}")


def test_a_read_is_cut_only_on_request():
    read = ToolCall("1", "read_file", "{}", reads_file=True)
    assert rewrite(TRACE, call=read) is None
    assert rewrite(TRACE, call=read, cut_reads=True) == TRIMMED


@pytest.mark.parametrize("settings", [{"frames": 0}, {"mode": "short"}])
def test_a_wrong_setting_is_refused(settings):
    with pytest.raises(ValidationError):
        Tracebacks(**settings)


def test_past_the_limit_the_middle_frames_go():
    frames = [f'  File "app.py", line {n}, in step_{n}\n    step_{n + 1}()\n' for n in range(10)]
    expected = [frames[0], "  [... 7 frames ...]\n", *frames[8:], "KeyError: 1"]
    assert rewrite("".join([*frames, "KeyError: 1"]), frames=3) == "".join(expected)


@pytest.mark.parametrize(
    "dress",
    [
        lambda text: f"<returncode>1</returncode>\n<output>\n{text}\n</output>",
        lambda text: f"<output>{text}</output>",
        lambda text: f"10%\r100%{text}\n\n\n",
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text[text.index("  File") :],
        lambda text: text[: text.index("ect(address)")],
        each_line("    "),
        each_line("\t"),
        each_line("web-1  | "),
        each_line("[rank0]: "),
        json.dumps,
        lambda text: json.dumps({"returncode": 1, "output": text.replace("\n", "\r\n")}, indent="\t"),
        lambda text: json.dumps([text, {"é": f"😀\ud800\n{text}\n😀"}]),
        lambda text: json.dumps({"output": f"😀\n{text}"}, ensure_ascii=False),
        lambda text: json.dumps({"content": [{"text": json.dumps({"stderr": text})}]}),
        lambda text: '{ "n" :1.50,"n":1e400, "out":' + json.dumps(text).replace("/", "\\/") + " }",
        lambda text: 'a stray " quote\n' + json.dumps({"output": text})[:-9],
        lambda text: f"{text}\n{json.dumps({'again': text})}\n{text}",
    ],
)
def test_a_trace_is_cut_alike_however_it_is_dressed(dress):
    assert rewrite(dress(TRACE)) == dress(TRIMMED)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "no trace here, only <Thing object at 0x7f3a5c2d1e90>",
        f"EXPECTED = {json.dumps(TRACE)}",
        each_line("+")(TRACE),
        "Meetings:\n  at the office of the harbour master 10:30:00\n  at the other office of the same 11:45:00\n",
        "Caused by:\n    0: the file could not be opened at all\n    1: no such file\n  at last\n",
        "pkg/a.go:12: undefined: x\npkg/b.go:14:2: undefined: y\n",
        "3c3\n<     VALUE   = 1\n---\n>     VALUE   = 2\n>     other   = 3\n",
        "ipdb> list\n      3 def work(a, b, c, d, e, f, g, h):\n----> 4     go(a, b)\n      5     return 1, 2, 3\n",
    ],
)
@pytest.mark.parametrize("mode", ["trim", "message"])
def test_what_only_resembles_a_trace_stays(text, mode):
    assert rewrite(text, mode=mode) is None


def test_addresses_are_numbered_and_other_numbers_stay():
    frame = '  File "a.py", line 1, in f\n    f()\nValueError: '
    objects = "<A at {}> is not <A at {}> but <A at {}>; bad magic 0xdeadbeef00"
    printed = frame + objects.format("0x7f3a5c2d1e90", "0x7f3a5c2d1f00", "0x7f3a5c2d1e90")
    assert rewrite(printed) == "  [addresses shortened]\n" + frame + objects.format("0x#1", "0x#2", "0x#1")


def test_windows_libraries_are_known():
    def on_windows(text):
        return text.replace("/srv/env/lib/python3.12/site-packages/httpish/", "C:\\env\\Lib\\site-packages\\httpish\\")

    assert rewrite(on_windows(TRACE)) == TRIMMED


def test_a_java_trace_with_three_causes_and_200_framework_frames_keeps_each_exception_and_innermost_frame():
    printed, expected = [], []
    for n, title in enumerate(["", "Caused by: ", "Caused by: ", "Caused by: "]):
        head = [
            f"{title}com.shop.Failure{n}: order {n}",
            f"\tat org.hibernate.Loader.load{n}(Loader.java:7) ~[hibernate-core-6.1.jar:6.1]",
            f"\tat com.shop.Orders.find{n}(Orders.java:{n})",
        ]
        framework = [f"\tat org.springframework.web.Filter{i}.run(Filter{i}.java:{i})" for i in range(50)]
        printed += [*head, *framework, "\t... 12 more"]
        expected += [*head, "\t[... 50 library frames (org.springframework) ...]", "\t... 12 more"]
    assert rewrite("\n".join(printed)) == "\n".join(expected)


def test_a_java_library_under_test_is_the_users_own():
    methods = ["Fraction.reduce", "Fraction.add", "Fraction.sum", "FractionTest.testSum"]
    assert rewrite("\n".join(f"\tat org.apache.commons.math.{method}(A.java:1)" for method in methods)) is None


def test_a_go_closure_is_no_repeat_of_the_function_on_its_line():
    calls = ["main.(*T).rank.func1(0x1)", *["main.(*T).rank(0x2)"] * 4]
    frames = [f"{call}\n\t/app/main.go:4\n" for call in calls]
    assert rewrite("".join(frames)) == "".join(frames[:2]) + "[... 3 repeated frames ...]\n"


@pytest.mark.parametrize("exception", ["| TypeError: no", "[cause]: Error: no", "Caused by: java.io.IOException: no"])
def test_an_indented_exception_under_a_trace_that_was_cut_off_is_not_taken_for_source(exception):
    text = f'  File "app.py", line 3, in load_the_order\n    load()\n    {exception}'
    assert rewrite(text, mode="message") == f"  [... 1 frame ...]\n    {exception}"


IPYTHON = """\
{red}KeyError{off}                                  Traceback (most recent call last)
{cell}
{red}      1{off} prices = load_prices("prices.csv", separator=";", encoding="utf-8")
{red}----> 2{off} prices["total"]
{red}      3{off} print("the prices have been loaded and summed")

{middle}
{red}   3804{off}     return self._getitem_multilevel(key)
{red}-> 3805{off} indexer = self.columns.get_loc(key)

{inner}
{red}-> 1200{off}     raise KeyError(key) from err
{red}   (...){off}
{red}   1210{off} except TypeError:

{red}KeyError{off}: 'total'"""


@pytest.mark.parametrize("colours", [{"red": "", "off": ""}, {"red": "\x1b[0;31m", "off": "\x1b[0m"}])
@pytest.mark.parametrize(
    ("cell", "file"),
    [
        ("Cell In[3], line 2", "File ~/env/site-packages/tables/{}.py:12, in get(self, key)"),
        ("<ipython-input-3-9a1b> in <module>", "/env/site-packages/tables/{}.py in get(self, key)"),
    ],
)
def test_ipython_listings_are_cut_to_their_failing_lines(cell, file, colours):
    lines = IPYTHON.format(cell=cell, middle=file.format("frame"), inner=file.format("index"), **colours).split("\n")
    assert rewrite("\n".join(lines)).split("\n") == [
        *lines[:2],
        lines[3],
        "",
        "[... 1 library frame (tables) ...]",
        *lines[10:12],
        "[... source cut to the failing lines ...]",
        *lines[14:],
    ]
    assert rewrite("\n".join(lines), mode="message").split("\n") == [lines[0], "[... 3 frames ...]", lines[-1]]
