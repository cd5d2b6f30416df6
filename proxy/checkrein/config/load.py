"""Puts the file and the flags together, and validates the whole before anything listens."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from checkrein.config.complaints import complaint
from checkrein.config.document import read_document
from checkrein.config.plugins import build_policies
from checkrein.config.settings import PolicyEntry, Settings
from checkrein.config.state import state_folder
from checkrein.errors import SetupError
from checkrein.installed import Installed
from checkrein.sessions.ids import Caller
from checkrein.store import sqlite_path

DEFAULT_FILE = Path("checkrein.yaml")


@dataclass(frozen=True)
class Flags:
    """What the command line or its variables say. These win over the file."""

    config: Path | None = None
    listen: str | None = None
    upstream: str | None = None
    budget_tokens: int | None = None
    budget_usd: float | None = None
    store: str | None = None
    policies: str | None = None
    log_format: str | None = None
    admin_token: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Configuration:
    settings: Settings
    policies: Sequence[Installed]
    file: Path | None = None
    variables: frozenset[str] = frozenset()
    """The environment variables that the file reads."""

    @property
    def store_url(self) -> str:
        return self.settings.store or f"sqlite:{state_folder() / 'state.db'}"

    @property
    def has_budget(self) -> bool:
        return any(policy.limits and not policy.shadow for policy in self.policies)


def load(flags: Flags, *, with_policies: bool = True, upstreams: object = None) -> Configuration:
    """`upstreams` are for where neither the file nor a flag gives any."""
    file = flags.config or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
    document, variables = read_document(file) if file else ({}, set())
    folder = file.parent if file else Path()
    if isinstance(store := document.get("store"), str) and (path := sqlite_path(store)) and path.name:
        document["store"] = f"sqlite:{(folder / path).absolute()}"
    flagged = _apply(flags, document)
    if upstreams and "upstreams" not in document:
        document["upstreams"], flagged["upstreams"] = upstreams, "OPENAI_BASE_URL or ANTHROPIC_BASE_URL"
    try:
        settings = Settings.model_validate(document)
    except ValidationError as error:
        said = complaint(error, Settings)
        flag = next((flag for key, flag in flagged.items() if said.startswith(key)), None)
        raise SetupError(f"{flag or file or 'configuration'}: {said}") from None
    if not with_policies:
        return Configuration(settings, (), file)

    source = "--policies" if flags.policies is not None else f"{file}: policies" if file else "policies"
    entries = [(f"{source}[{index}]", entry) for index, entry in enumerate(settings.policies)]
    limits = {"tokens": flags.budget_tokens, "usd": flags.budget_usd}
    if given := {unit: amount for unit, amount in limits.items() if amount is not None}:
        for index, (place, entry) in enumerate(entries):
            if _is_plain_budget(entry):
                entries[index] = place, PolicyEntry.model_validate({**entry.model_dump(exclude_unset=True), **given})
        if not any(_is_plain_budget(entry) for _, entry in entries):
            entries.append((f"--budget-{next(iter(given))}", PolicyEntry.model_validate({"use": "budget", **given})))
    policies = build_policies(entries, folder)
    _check_callers(settings, policies, file)
    return Configuration(settings, policies, file, frozenset(variables))


def _apply(flags: Flags, document: dict[str, Any]) -> dict[str, str]:
    """Returns the flag that set each key."""
    names = flags.policies and [
        name.strip() for name in flags.policies.split(",") if name.strip() not in ("none", "[]")
    ]
    values: dict[str, tuple[str, object]] = {
        "listen": ("--listen", flags.listen),
        "store": ("--store", flags.store),
        "upstreams": ("--upstream", flags.upstream and [{"name": "--upstream", "url": flags.upstream}]),
        "policies": ("--policies", names),
    }
    given = {key: pair for key, pair in values.items() if pair[1] not in (None, "")}
    document.update({key: value for key, (_, value) in given.items()})
    for section, key, value in [("log", "format", flags.log_format), ("admin", "token", flags.admin_token)]:
        if value and isinstance(document.get(section), dict | None):
            document[section] = {**(document.get(section) or {}), key: value}
    return {key: flag for key, (flag, _) in given.items()}


def _is_plain_budget(entry: PolicyEntry) -> bool:
    """A budget flag sets its limit in the file's budget for every session, if there is one, so it can raise it too."""
    narrowed = entry.models or entry.keys or entry.teams or entry.shadow
    return entry.use == "budget" and not narrowed and (entry.model_extra or {}).get("scope", "session") == "session"


def _check_callers(settings: Settings, policies: Sequence[Installed], file: Path | None) -> None:
    """A limit that could never apply is a mistake that would otherwise be found in the morning."""
    for policy in policies:
        place = f"{file or 'configuration'}: the policy {policy.name}"
        scopes = {limit.scope for limit in policy.limits}
        if not settings.keys and (policy.entry.keys or policy.entry.teams or "team" in scopes):
            raise SetupError(f"{place} is for some callers or teams, but there are none. Add `keys`.")
        if settings.keys and not any(policy.applies(None, Caller(key.name, key.team)) for key in settings.keys):
            raise SetupError(f"{place} applies to no caller. Check its `keys` and `teams` against `keys`.")
        if "team" in scopes and not any(key.team for key in settings.keys):
            raise SetupError(f"{place} has `scope: team`, but no key has a team. Add `team` to `keys`.")
