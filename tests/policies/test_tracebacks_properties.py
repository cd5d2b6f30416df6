"""What holds for any text. `FUZZ_EXAMPLES=100000` turns these into a long search."""

import json
import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from checkrein_policies.traces import shorten

EXAMPLES = os.environ.get("FUZZ_EXAMPLES")
seeded = settings(max_examples=int(EXAMPLES or 150), derandomize=not EXAMPLES, deadline=None, database=None)

TITLE = "Traceback (most recent call last)"
LONG = "a_call_that_is_long_enough_to_be_worth_cutting(with_an_argument)"
PIECES = [
    f"{TITLE}:",
    f'  File "app.py", line 3, in f\n    {LONG}\n    ^^^^',
    f'  File "/env/site-packages/lib/core.py", line 9, in g\n    {LONG}',
    '  File "<frozen importlib._bootstrap>", line 9, in _load',
    "  [Previous line repeated 99 more times]",
    f"\nself = <A object at 0x7f00aa00bb00>\n\n    def f(self):\n        {LONG}\n        {LONG}\n>       {LONG}",
    "\n/env/site-packages/lib/core.py:9: \n_ _ _ _ _ ",
    f"/env/site-packages/lib/core.py:9: in g\n    {LONG}",
    "E   assert <A object at 0x7f00aa00bb00>",
    f"Cell In[1], line 2\n      1 {LONG}\n----> 2 f()\n      3 {LONG}\n",
    f"File /env/site-packages/lib/core.py:9, in g()\n----> 9 {LONG}\n     10 {LONG}",
    f"Failure {TITLE}Cell In[1], line 2\n      1 {LONG}\n----> 2 f()",
    "    [... skipping similar frames: f at line 3 (27 times)]",
    f"╭─── {TITLE} ───╮",
    f"│ /app/a.py:2 in f │\n│   │\n│   1 {LONG} │\n│ ❱ 2 f() │\n│   3 {LONG} │\n│   │",
    "│ ╭─ locals ─╮ │\n│ │ a = 1 │ │\n│ ╰──╯ │",
    "╰───╯",
    "\tat org.springframework.web.Filter.run(Filter.java:12)",
    "\tat com.shop.Orders.find(Orders.java:12)",
    "    at Module._compile (node:internal/modules/cjs/loader:1521:14)",
    "    at down (/app/node_modules/lib/index.js:1:2) {",
    "main.(*T).rank(0xc000012345, 0x1)\n\t/app/main.go:4 +0x5b",
    "sort.Slice({0x482c80?, 0x3d3f3e720000?})\n\t/go/src/sort/slice.go:29 +0xc5",
    "stack backtrace:\n   0:     0x5574cfd3145a - std::rt::lang_start",
    "   1: core::result::unwrap_failed\n             at /rustc/59807/library/core/src/result.rs:1867:5",
    "",
]
EXCEPTIONS = [
    "ValueError: kept",
    "shop.Refused: kept",
    "E       KeyError: kept",
    "Caused by: java.io.IOException: kept",
    "  [cause]: Error: kept",
    "    | TypeError: kept",
    "panic: kept",
]
whole = st.sampled_from(PIECES)
damaged = st.builds(
    lambda piece, at, length, junk: piece[: at % (len(piece) + 1)] + junk + piece[at % (len(piece) + 1) + length :],
    whole,
    st.integers(0, 300),
    st.sampled_from([0, 1, 10, 300]),
    st.sampled_from(["", "\r", "\n", "\x1b[0m", '"', "\\", "\\n", " ", "\ud83d", "😀", "\0", "٣"]),
)
pieces = st.lists(st.one_of(whole, whole, damaged, st.sampled_from(EXCEPTIONS)), max_size=20)
texts = st.builds(
    lambda parts, ending: "\n".join(parts).replace("\n", ending), pieces, st.sampled_from(["\n", "\r\n", "\n  "])
)
limits = st.sampled_from([0, 1, 3, 50])


@seeded
@given(texts, limits)
def test_a_cut_is_shorter_repeatable_and_loses_no_exception(text, frames):
    cut = shorten(text, frames)
    assert cut == shorten(text, frames)
    if cut is not None:
        assert len(cut) < len(text)
        assert [cut.count(line) for line in EXCEPTIONS] == [text.count(line) for line in EXCEPTIONS]


@seeded
@given(texts, limits, st.text("ab :\n\t"), st.text("ab :\n\t"))
def test_text_around_a_trace_stays(text, frames, before, after):
    before, after = f"{before}\n<output>\n", f"\n</output>\n{after}"
    cut = shorten(before + text + after, frames) or before + text + after
    assert cut.startswith(before) and cut.endswith(after)


@seeded
@given(texts, limits, st.booleans(), st.sampled_from([None, 2, "\t"]))
def test_json_stays_valid_and_keeps_its_other_bytes(text, frames, ensure_ascii, indent):
    document = json.dumps({"code": 1.5, "output": text, "é": [None]}, ensure_ascii=ensure_ascii, indent=indent)
    cut = shorten(document, frames) or document
    output = json.loads(cut)["output"]
    assert len(cut) <= len(document)
    assert [output.count(line) for line in EXCEPTIONS] == [text.count(line) for line in EXCEPTIONS]
    assert cut.startswith(document[: document.index('"output": "')])
    assert cut.endswith(document[document.rindex('",') :])


HINTS = f'", line E   {TITLE} --> \tat   at .go: ❱\n'
HOSTILE = [
    ("", " "),
    ("", '"'),
    ('"', "\\n"),
    ("", '"\\n",'),
    ("", "\x1b["),
    ('  File "a", line 1, in ', "<"),
    ("File a", ":1"),
    ("    at ", ":1"),
    ("    at ", "node_modules/"),
    ("\tat ", "Test."),
    ("a(", ")"),
    (f"╭─ {TITLE}\n│ ", ":1in"),
    ("", "│ "),
    ("", ">   a\n"),
    ("", "a.py:1: in f\n_ _ _ _\nb\n"),
    ("", "Cell In[1], line 1\n"),
    ("", f"  1 a{TITLE}Cell In[1], line 1\n"),
    ("".join(" " * 4 * depth + ">   a\n" for depth in range(500)), "\n"),
    *(("", piece + "\n") for piece in PIECES),
]


@pytest.mark.slow
@pytest.mark.parametrize(("start", "unit"), HOSTILE, ids=range(len(HOSTILE)))
def test_a_megabyte_of_hostile_text_is_got_through(start, unit):
    """In quadratic time, any of these would outlast the test run."""
    text = HINTS + start + unit * (1_000_000 // len(unit)) + " end\nValueError: kept"
    assert (shorten(text, 50) or text).endswith("\nValueError: kept")
