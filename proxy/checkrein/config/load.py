"""Puts the file and the flags together, and validates the whole before anything listens."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from checkrein.config.document import read_document
from checkrein.config.references import expand
from checkrein.config.settings import Settings
from checkrein.config.state import state_folder
from checkrein.errors import SetupError
from checkrein.plugins.configured import ConfiguredPolicy
from checkrein.plugins.entry import PolicyEntry
from checkrein.plugins.loader import build_policies
from checkrein.sessions.ids import Caller
from checkrein.store import sqlite_path
from checkrein.validation import describe_validation_error

DEFAULT_FILE = Path("checkrein.yaml")

_NO_BUDGET = "No budget is set, so a run can spend without limit. Add --budget-usd or --budget-tokens."
_BUDGET_DROPPED = "--policies replaces the file's whole list, so the budgets in the file are not in force."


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
    policies: Sequence[ConfiguredPolicy]
    file: Path | None = None
    drops_budgets: bool = False
    """Whether `--policies` has taken the place of a list with a budget in it."""

    @property
    def store_url(self) -> str:
        return self.settings.store or f"sqlite:{state_folder() / 'state.db'}"

    @property
    def warnings(self) -> dict[str, str]:
        """By the name of their event in the log."""
        found = {"budget_dropped": _BUDGET_DROPPED} if self.drops_budgets else {}
        empty = [
            f"`{setting}` of the policy {policy.name}"
            for policy in self.policies
            for setting, value in (policy.entry.model_extra or {}).items()
            if policy.limits and value is None
        ]
        if empty:
            found["empty_limit"] = f"Empty, and so not in force: {', '.join(empty)}. Give a value, or remove the key."
        has_budget = any(policy.limits and not policy.shadow for policy in self.policies)
        return found if has_budget else {**found, "no_budget": _NO_BUDGET}


def _read(flags: Flags) -> tuple[Path | None, dict[str, Any]]:
    file = flags.config or (DEFAULT_FILE if DEFAULT_FILE.exists() else None)
    return file, read_document(file) if file else {}


def _settings(
    flags: Flags, file: Path | None, document: dict[str, Any], *, with_secrets: bool = True, upstreams: object = None
) -> Settings:
    flagged = _flagged(flags)
    if upstreams and "upstreams" not in document:
        flagged.setdefault("upstreams", ("OPENAI_BASE_URL or ANTHROPIC_BASE_URL", upstreams))
    document = {key: value for key, value in document.items() if key not in flagged}
    if file:
        document = expand(document, file, with_secrets=with_secrets)
        if isinstance(store := document.get("store"), str) and (path := sqlite_path(store)) and path.name:
            document["store"] = f"sqlite:{(file.parent / path).absolute()}"
    document |= {key: value for key, (_, value) in flagged.items()}
    for section, key, value in [("log", "format", flags.log_format), ("admin", "token", flags.admin_token)]:
        if value and isinstance(document.get(section), dict | None):
            document[section] = {**(document.get(section) or {}), key: value}
    try:
        return Settings.model_validate(document, context={"folder": file.parent if file else ""})
    except ValidationError as error:
        said = describe_validation_error(error, Settings)
        for key, (flag, _) in flagged.items():
            if said.startswith(key):
                raise SetupError(f"{flag}: {said.partition(': ')[2]}") from None
        raise SetupError(f"{file or 'configuration'}: {said}") from None


def load_section(flags: Flags, key: str) -> Configuration:
    """Only this key of the file, so that the variables of the others needn't be set."""
    file, document = _read(flags)
    # Unknown keys stay, to be refused: a misspelt `store` must not lead to the default one.
    wanted = {name: value for name, value in document.items() if name == key or name not in Settings.model_fields}
    return Configuration(_settings(flags, file, wanted), (), file)


def load(flags: Flags, *, with_secrets: bool = True, upstreams: object = None) -> Configuration:
    """`upstreams` are for where neither the file nor a flag gives any. Without secrets, it can't be served."""
    file, document = _read(flags)
    settings = _settings(flags, file, document, with_secrets=with_secrets, upstreams=upstreams)
    source = "--policies" if flags.policies is not None else f"{file}: policies" if file else "policies"
    entries = [(f"{source}[{index}]", entry) for index, entry in enumerate(settings.policies)]
    limits = {"tokens": flags.budget_tokens, "usd": flags.budget_usd}
    if given := {unit: amount for unit, amount in limits.items() if amount is not None}:
        for index, (place, entry) in enumerate(entries):
            if _is_plain_budget(entry):
                entries[index] = place, entry.changed(given)
        if not any(_is_plain_budget(entry) for _, entry in entries):
            entries.append((f"--budget-{next(iter(given))}", PolicyEntry.model_validate({"use": "budget", **given})))
    policies = build_policies(entries, file.parent if file else Path())
    _check_callers(settings, policies, file)
    replaced = document.get("policies") if flags.policies and isinstance(document.get("policies"), list) else None
    drops = any(isinstance(entry, dict) and entry.get("use") == "budget" for entry in replaced or ())
    return Configuration(settings, policies, file, drops)


def _flagged(flags: Flags) -> dict[str, tuple[str, object]]:
    """The keys that flags set, each with its flag and its value."""
    names = flags.policies and [
        name.strip() for name in flags.policies.split(",") if name.strip() not in ("none", "[]")
    ]
    values: dict[str, tuple[str, object]] = {
        "listen": ("--listen", flags.listen),
        "store": ("--store", flags.store),
        "upstreams": ("--upstream", flags.upstream and [{"name": "--upstream", "url": flags.upstream}]),
        "policies": ("--policies", names),
    }
    return {key: pair for key, pair in values.items() if pair[1] not in (None, "")}


def _is_plain_budget(entry: PolicyEntry) -> bool:
    """A budget flag sets its limit in the file's budget for every session, if there is one, so it can raise it too."""
    return (
        entry.use == "budget"
        and not entry.is_narrowed
        and (entry.model_extra or {}).get("scope", "session") == "session"
    )


def _check_callers(settings: Settings, policies: Sequence[ConfiguredPolicy], file: Path | None) -> None:
    """A limit that could never apply is a mistake that would otherwise be found in the morning."""
    if settings.admin.issue_keys:
        return  # A key for any name and team can be issued later.
    for policy in policies:
        place = f"{file or 'configuration'}: the policy {policy.name}"
        scopes = {limit.scope for limit in policy.limits}
        if not settings.keys and (policy.entry.keys or policy.entry.teams or "team" in scopes):
            raise SetupError(f"{place} is for some callers or teams, but there are none. Add `keys`.")
        if settings.keys and not any(policy.applies(None, Caller(key.name, key.team)) for key in settings.keys):
            raise SetupError(f"{place} applies to no caller. Check its `keys` and `teams` against `keys`.")
        if "team" in scopes and not any(key.team for key in settings.keys):
            raise SetupError(f"{place} has `scope: team`, but no key has a team. Add `team` to `keys`.")
