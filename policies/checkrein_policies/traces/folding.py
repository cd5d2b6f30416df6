"""Chooses the frames that stay, and marks the place of the others. The same for every language."""

from collections import Counter
from collections.abc import Iterator

from checkrein_policies.traces.lines import Edit, Lines, saving
from checkrein_policies.traces.stacks import Frame, Stack

_RECURSION = 3
"""A wrapper often appears twice in an ordinary stack, which reads better with both."""
_NAMED_LIBRARIES = 3
_ADDRESSES_CUT = "[addresses shortened]"
_LISTINGS_CUT = "[... source cut to the failing lines ...]"


def fold(lines: Lines, stack: Stack, limit: int) -> list[Edit]:
    """The edits, in order, that leave at most `limit` frames; but frames shorter than their mark stay."""
    reasons = _reasons(stack, limit) if limit else {frame.start: "" for frame in stack.frames}
    edits = []
    listings = []
    for run in _runs(stack.frames, reasons):
        if run[0].start in reasons:
            edit = lines.replace(run[0].start, run[-1].end, stack.margin + _mark(run, reasons) + run[-1].tail)
            if saving(edit) > 0:
                edits.append(edit)
                continue
        for frame in run:
            if frame.listing_cut:
                listings.append(frame)
            else:
                edits += frame.edits
    edits += _cut_listings(lines, listings, stack.margin) + stack.edits
    if any(edit.is_address for edit in edits):
        marked = [lines.insert(stack.frames[0].start, stack.margin + _ADDRESSES_CUT), *edits]
        edits = marked if saving(*marked) > 0 else [edit for edit in edits if not edit.is_address]
    return sorted(edits)


def _reasons(stack: Stack, limit: int) -> dict[int, str]:
    """Why each frame goes that does, by its first line."""
    calls = [frame for frame in stack.frames if frame.place]
    if not stack.innermost_first:
        calls.reverse()
    counts = Counter(frame.place for frame in calls)
    reasons = {}
    seen = set()
    kept: list[Frame] = []
    for frame in calls:
        if kept and frame.library is not None:
            reasons[frame.start] = "library"
        elif frame.place in seen and counts[frame.place] >= _RECURSION:
            reasons[frame.start] = "repeated"
        else:
            kept.append(frame)
            seen.add(frame.place)
    if len(kept) > limit:
        # The inner frames say what broke, and the outer ones only what was being done.
        outer = limit // 3
        reasons.update((frame.start, "") for frame in kept[limit - outer : len(kept) - outer])
    return reasons


def _runs(frames: list[Frame], reasons: dict[int, str]) -> Iterator[list[Frame]]:
    """Groups the frames that touch each other and share their fate."""
    run: list[Frame] = []
    for frame in frames:
        if run and (frame.start != run[-1].end or (frame.start in reasons) != (run[-1].start in reasons)):
            yield run
            run = []
        run.append(frame)
    if run:
        yield run


def _mark(run: list[Frame], reasons: dict[int, str]) -> str:
    count = sum(frame.calls for frame in run if frame.place)
    if not count:
        return "[...]"
    why = {reasons[frame.start] for frame in run}
    kind = "" if "" in why else " or ".join(sorted(why)) + " "
    names = list(dict.fromkeys(frame.library for frame in run if frame.library)) if "library" in kind else []
    listed = ", ".join(names[:_NAMED_LIBRARIES]) + (", etc." if len(names) > _NAMED_LIBRARIES else "")
    return f"[... {count} {kind}frame{'s' if count > 1 else ''}{f' ({listed})' if names else ''} ...]"


def _cut_listings(lines: Lines, frames: list[Frame], margin: str) -> list[Edit]:
    """One mark serves a whole stack: the lines are numbered, and a mark in each gap would cost what the cut saves."""
    edits = [edit for frame in frames for edit in frame.edits]
    if not edits:
        return []
    ending = "\r\n" if lines.raw[frames[-1].start].endswith("\r") else "\n"
    edits[-1] = edits[-1]._replace(text=ending + margin + _LISTINGS_CUT)
    return edits if saving(*edits) > 0 else []
