"""How `--policies` and the budget flags change the file's list of policies."""

from collections.abc import Callable, Sequence

from checkrein.errors import SetupError
from checkrein.plugins.entry import PolicyEntry
from checkrein.plugins.loader import ready_made_lists

PlacedEntry = tuple[str, PolicyEntry]
"""An entry, with where it came from, for messages."""

_DAILY_NAME = "daily"


def with_list_replaced(entries: Sequence[PlacedEntry], flag: str) -> list[PlacedEntry]:
    """Puts the names in `--policies` where the ready-made list was, or first. The file's other entries stay."""
    names = [name for word in flag.split(",") if (name := word.strip())]
    if not names:
        raise SetupError("--policies: is empty. Give defaults, lean, none, or names with commas.")
    lists = ready_made_lists()
    kept = [(place, entry) for place, entry in entries if entry.use not in lists]
    skipped = {"none", "[]", *(entry.use for _, entry in kept if not entry.is_narrowed)}
    added = [(f"--policies[{at}]", PolicyEntry(use=name)) for at, name in enumerate(names) if name not in skipped]
    first = next((at for at, (_, entry) in enumerate(entries) if entry.use in lists), 0)
    return [*kept[:first], *added, *kept[first:]]


def with_session_budget(entries: Sequence[PlacedEntry], tokens: int | None, usd: float | None) -> list[PlacedEntry]:
    limits = {unit: amount for unit, amount in (("tokens", tokens), ("usd", usd)) if amount is not None}
    if not limits:
        return list(entries)
    new = f"--budget-{next(iter(limits))}", PolicyEntry(use="budget")
    return _with_limits(entries, limits, new, lambda own: own.get("scope", "session") == "session")


def with_daily_budget(entries: Sequence[PlacedEntry], usd: float | None) -> list[PlacedEntry]:
    if usd is None:
        return list(entries)
    daily = {"scope": "global", "window": "1d"}
    # With a name of its own, it is the same budget whichever others a command has.
    name = {} if any(entry.name == _DAILY_NAME for _, entry in entries) else {"name": _DAILY_NAME}
    new = "--daily-usd", PolicyEntry.model_validate({"use": "budget", **name, **daily})
    return _with_limits(entries, {"usd": usd}, new, lambda own: daily.items() <= own.items())


def _with_limits(
    entries: Sequence[PlacedEntry],
    limits: dict[str, float],
    new: PlacedEntry,
    has_same_scope: Callable[[dict[str, object]], bool],
) -> list[PlacedEntry]:
    """Sets the limits in the file's own budget of that scope, so that a flag can raise it too. Else adds `new`."""

    def fits(entry: PolicyEntry) -> bool:
        return entry.use == "budget" and not entry.is_narrowed and has_same_scope(entry.model_extra or {})

    if not any(fits(entry) for _, entry in entries):
        entries = [*entries, new]
    return [(place, entry.changed(limits) if fits(entry) else entry) for place, entry in entries]
