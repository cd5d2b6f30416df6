"""A session in words: its receipt, and its journal step by step."""

from collections import Counter
from collections.abc import Iterator, Sequence

from checkrein.admin.reports import Report
from checkrein.budget.wording import describe
from checkrein.telemetry.logs import printable

_ACTIONS = {
    "rewrite": "rewrote {count}",
    "replace": "replaced {count}",
    "remove": "removed {count}",
    "note": "pinned a note",
    "reorder": "put results back in order",
    "retry": "withdrew the reply",
}
_PURPOSES = {"retry": "a retry", "wrap_up": "the final call", "ask": "asked by a policy", "other": "not a model call"}
_RESULTS = {
    "provider_error": "the provider refused",
    "failed": "failed",
    "abandoned": "the client left",
    "lost": "its process died; only its input is known",
    "late": "corrects the lost call",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> Iterator[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell.rjust(widths[at]) if at in right else cell.ljust(widths[at]) for at, cell in enumerate(row))
        yield "  ".join(padded).rstrip()


def cost(session: Report) -> str:
    if session["unpriced_calls"] >= session["calls"] > 0:
        return "unknown"
    return describe("usd", session["usd"]) + ("+" if session["unpriced_calls"] else "")


def receipt(session: Report, events: Sequence[Report]) -> Iterator[str]:
    tokens, limits = session["tokens"], session["limits"]

    def of(unit: str) -> str:
        return f" of {describe(unit, limits[unit])}" if unit in limits else ""  # type: ignore[arg-type]

    cached = f", {tokens['cache_read']:,} of it cached" if tokens["cache_read"] else ""
    estimated = f"; estimated for {counted(session['estimated_calls'], 'call')}" if session["estimated_calls"] else ""
    unpriced = f" ({counted(session['unpriced_calls'], 'call')} had no price)" if session["unpriced_calls"] else ""
    guessed = session["provisional_calls"]
    provisional = f" ({counted(guessed, 'call')} at a provisional price)" if guessed else ""
    rows = [
        ("session", session["id"]),
        *([("tags", ", ".join(map("=".join, session["tags"].items())))] if session["tags"] else []),
        ("calls", f"{session['calls']:,}{of('calls')}"),
        (
            "tokens",
            f"{tokens['total']:,}{of('tokens')} ({tokens['input']:,} in{cached}; {tokens['output']:,} out{estimated})",
        ),
        ("cost", f"{cost(session)}{of('usd')}{unpriced}{provisional}"),
    ]
    counts: Counter[tuple[str, str, bool]] = Counter()
    saved: Counter[tuple[str, str, bool]] = Counter()
    for event in events:
        if event["type"] == "edit":
            kind = event["policy"], event["action"], event["shadow"]
            counts[kind] += event["count"]
            saved[kind] += event["tokens_saved"]
    rows += [("edits", _edit(*kind, count, saved[kind])) for kind, count in counts.items()]
    stops = [event for event in events if event["type"] == "stop" and not event["shadow"]]
    if stop := session["stop"]:
        rows.append(("stopped", _stop(stop)))
    elif stops:
        rows.append(("last stop", _stop(stops[-1])))
    yield from table(rows)


def _edit(policy: str, action: str, shadow: bool, count: int, saved: int) -> str:
    words = _ACTIONS.get(action, action.replace("_", " "))
    times = f" ({count} times)" if count > 1 and "{count}" not in words else ""
    size = f", {abs(saved):,} tokens {'shorter' if saved > 0 else 'longer'}" if saved else ""
    words = words.replace("{count}", counted(count, "message"))
    return f"{policy}{' (in shadow)' if shadow else ''} {words}{times}{size}"


def _stop(stop: Report) -> str:
    detail = stop["detail"].partition("\n")[0]
    return f"by {stop['policy']}, {stop['reason']}: {detail}"


def steps(events: Sequence[Report]) -> Iterator[str]:
    calls = {event["call"]: event for event in events if event["type"] == "call"}
    settled = {event["call"] for event in events if event["type"] == "usage"}
    threads = len({event["thread"] for event in events} - {0}) > 1
    number = total = 0
    rows = []
    for event in events:
        kind = event["type"]
        if kind == "usage":
            number += event["result"] != "late"
            total += event["tokens"]["total"]
            what, said = f"call {number}", _usage(event, calls.get(event["call"], {}), total)
        elif kind == "call" and event["call"] not in settled and event["estimated_input"]:
            what, said = "call", f"{event['model']}: in flight"
        elif kind == "edit":
            what, said = "edit", _edit(*(event[key] for key in ("policy", "action", "shadow", "count", "tokens_saved")))
        elif kind == "stop":
            what, said = "would stop" if event["shadow"] else "stop", _stop(event)
        elif kind == "refusal":
            what, said = "refused", f"{event['status']} {event['code']}: {event['message']}"
        elif kind == "resume":
            more = ", ".join(f"{amount:,} {unit}" for unit, amount in event["granted"].items())
            what, said = "resume", f"by an operator{f', who granted {more}' if more else ''}"
        elif kind == "configuration":
            what, said = "change", f"the policies that edit are now: {', '.join(event['policies']) or 'none'}"
        else:
            continue
        thread = [f"thread {event['thread']}" if event["thread"] else ""] if threads else []
        rows.append([event["time"], *thread, what, said])
    yield from table(rows)


def _usage(usage: Report, call: Report, total: int) -> str:
    tokens = usage["tokens"]
    notes = [
        _PURPOSES.get(call.get("purpose", "")),
        _RESULTS.get(usage["result"]),
        f"status {usage['status']}" if usage["status"] not in (None, 200) else None,
        f"output limited to {call['output_limit']:,}" if call.get("output_limit") else None,
        "estimated" if usage["estimated"] else None,
        "provisional price" if usage["provisional"] else None,
    ]
    price = f", {describe('usd', usage['usd'])}" if usage["usd"] else ""
    remarks = f" ({'; '.join(filter(None, notes))})" if any(notes) else ""
    return f"{usage['model']}: {tokens['input']:,} in, {tokens['output']:,} out{price}; {total:,} so far{remarks}"
