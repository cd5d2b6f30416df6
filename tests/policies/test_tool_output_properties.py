import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from checkrein import Message, ToolCall, count_tokens
from checkrein_policies.tool_output import ToolOutput

seeded = settings(max_examples=60, derandomize=True, database=None, deadline=None)

PIECES = ["\n", "\r", "\r\n", "\b", "\x1b[31m", "\x1b", "50%", " ", '"', "\\", "𓀀", "\ud800", "KeyError: x", "def f("]
texts = st.lists(
    st.tuples(st.sampled_from(PIECES) | st.text(max_size=8), st.sampled_from([1, 1, 3, 60])), max_size=30
).map(lambda runs: "".join(piece * times for piece, times in runs))
WORDS = ["a", "  ", "load_model", "src/app.py", "class Cart", "42", "naïve", "ERROR"]
lines = st.lists(st.sampled_from(WORDS), max_size=6).map(" ".join)
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: (
        st.lists(inner, max_size=4).map(lambda items: items * 5)
        | st.dictionaries(st.text(max_size=5), inner, max_size=5)
    ),
    max_leaves=8,
)
limits = st.integers(20, 400)
PROGRAM = ToolCall("1", "bash", "{}", runs_program=True)


def forwarded(text, **options):
    new = ToolOutput(**options).rewrite(Message(0, "tool_result", text, text, "", call=PROGRAM))
    assert new != text
    return text if new is None else new


@seeded
@given(texts, limits, st.none() | limits)
def test_any_text_ends_within_the_limit_and_never_longer(text, max_tokens, max_log_tokens):
    cut = forwarded(text, max_tokens=max_tokens, max_log_tokens=max_log_tokens)
    assert count_tokens(cut) <= max_tokens
    assert len(cut) <= len(text)


@seeded
@given(st.lists(lines, min_size=10, max_size=40), st.integers(150, 400), st.integers(0, 200))
def test_lines_stay_intact_and_in_place_and_the_exception_is_among_them(block, max_tokens, place):
    original = [*block * 5, "end"]
    original.insert(place, "OSError: gone")
    cut = forwarded("\n".join(original), max_tokens=max_tokens).split("\n")
    at = 0
    for line in cut:
        if gap := re.fullmatch(r"\[(\d+) lines? cut.*\]", line):
            at += int(gap[1])
        else:
            assert line == original[at]
            at += 1
    assert at == len(original)
    assert "OSError: gone" in cut


@seeded
@given(documents, limits, st.none() | limits, st.sampled_from([None, 2]))
def test_json_stays_json_within_the_limit(document, max_tokens, max_log_tokens, indent):
    text = json.dumps({"result": document}, indent=indent)
    cut = forwarded(text, max_tokens=max_tokens, max_log_tokens=max_log_tokens)
    parsed = json.loads(cut)
    assert count_tokens(cut) <= max_tokens
    assert len(cut) <= len(text)
    is_whole = parsed == {"result": json.loads(text)["result"], "...": "[spacing removed]"}
    assert max_tokens < 150 or is_whole or list(parsed) == ["result"]
