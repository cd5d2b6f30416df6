from hypothesis import given, settings
from hypothesis import strategies as st

from checkrein_policies.long_text import PIECE, blocks, split, windows

seeded = settings(max_examples=100, derandomize=True, database=None, deadline=None)


@seeded
@given(st.text("a\n", max_size=40), st.integers(1, 8))
def test_blocks_are_whole_lines_and_only_a_single_line_is_too_long(text, size):
    found = list(blocks(text, size))
    assert "".join(found) == text
    assert all(block.endswith("\n") for block in found[:-1])
    assert all(0 < len(block) <= size or "\n" not in block[:-1] for block in found)


@seeded
@given(st.lists(st.sampled_from([0, 1, PIECE - 1, PIECE, PIECE + 1]), min_size=1, max_size=5))
def test_split_gives_back_what_was_joined(lengths):
    parts = ["a" * length for length in lengths]
    assert split("\r".join(parts), "\r") == parts


def test_a_phrase_across_two_pieces_is_whole_in_one_window():
    assert any("a phrase" in window for window in windows("." * (PIECE - 3) + "a phrase" + "." * PIECE))
