"""Puts the file and the flags together, and validates the whole before anything listens."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from checkrein.config.document import Document, Place, read_document
from checkrein.config.policy_flags import with_daily_budget, with_list_replaced, with_session_budget
from checkrein.config.references import expand
from checkrein.config.settings import KeySettings, Settings
from checkrein.config.state import state_folder
from checkrein.errors import SetupError
from checkrein.plugins.configured import ConfiguredPolicy
from checkrein.plugins.loader import build_policies
from checkrein.sessions.ids import Caller
from checkrein.store import sqlite_path
from checkrein.validation import describe_place, describe_validation_error

DEFAULT_FILE = Path("checkrein.yaml")

_NO_BUDGET = "No budget is set, so a run can spend without limit. Add --budget-usd, --budget-tokens or --daily-usd."


@dataclass(frozen=True)
class Flags:
    """What the command line or its variables say. These win over the file."""

    config: Path | None = None
    listen: str | None = None
    upstream: str | None = None
    budget_tokens: int | None = None
    budget_usd: float | None = None
    daily_usd: float | None = None
    store: str | None = None
    policies: str | None = None
    log_format: str | None = None
    admin_token: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Configuration:
    """Validated settings, with the policies built from them."""

    settings: Settings
    policies: Sequence[ConfiguredPolicy]
    file: Path | None = None

    @property
    def has_shared_limits(self) -> bool:
        return any(limit.scope != "session" for policy in self.policies for limit in policy.limits)

    @property
    def store_url(self) -> str:
        return self.settings.store or f"sqlite:{state_folder() / 'state.db'}"

    @property
    def warnings(self) -> dict[str, str]:
        """By the name of their event in the log."""
        has_budget = any(policy.limits and not policy.shadow for policy in self.policies)
        return {} if has_budget else {"no_budget": _NO_BUDGET}


def load(
    flags: Flags, *, with_secrets: bool = True, upstreams: object = None, former_callers: Sequence[Caller] = ()
) -> Configuration:
    """Reads and validates everything. Without secrets, the result can't be served.

    `upstreams` are for where neither the file nor a flag gives any. `former_callers` are for a reload: the callers
    that the running proxy has had. A policy may still name them, and keys stay required even if none is left.
    """
    file, document = _read(flags)
    settings = _settings(
        flags, file, document.values, with_secrets=with_secrets, upstreams=upstreams, had_keys=bool(former_callers)
    )
    source = f"{file}: policies" if file else "policies"
    entries = [(f"{source}[{index}]", entry) for index, entry in enumerate(settings.policies)]
    entries = with_daily_budget(with_session_budget(entries, flags.budget_tokens, flags.budget_usd), flags.daily_usd)
    _refuse_blanks(settings.model_copy(update={"policies": [entry for _, entry in entries]}), document.blanks, file)
    if flags.policies is not None:
        entries = with_list_replaced(entries, flags.policies)
    policies = build_policies(entries, file.parent if file else Path())
    if not settings.admin.issue_keys:  # Otherwise a key for any name and team can be issued later.
        callers = [*former_callers, *(Caller(key.name, key.team) for key in settings.keys)]
        _check_callers(callers, policies, file)
    return Configuration(settings, policies, file)


def load_section(flags: Flags, key: str) -> Configuration:
    """Only this key of the file, so that the variables of the others needn't be set."""
    file, document = _read(flags)
    # Unknown keys stay, to be refused: a misspelt `store` must not lead to the default one.
    wanted = {
        name: value for name, value in document.values.items() if name == key or name not in Settings.model_fields
    }
    return Configuration(_settings(flags, file, wanted, is_partial=True), (), file)


def keys_still_listed(flags: Flags, keys: Sequence[KeySettings]) -> list[KeySettings]:
    """Those of `keys` that the file still has, whatever else is wrong in it. Raises `SetupError` if it can't tell."""
    file, document = _read(flags)
    listed = document.values.get("keys") or []
    may_be_misspelt = "keys" not in document.values and document.values.keys() - Settings.model_fields.keys()
    if not file or may_be_misspelt or not isinstance(listed, list):
        raise SetupError("`keys` can't be read.")
    secrets, unreadable = set(), []
    for entry in listed:
        try:
            secrets.add(KeySettings.model_validate(expand(entry, file, with_secrets=True)).key)
        except (SetupError, ValidationError):
            unreadable.append(entry.get("name") if isinstance(entry, dict) else entry)
    return [key for key in keys if key.key in secrets or key.name in unreadable]


def _read(flags: Flags) -> tuple[Path | None, Document]:
    # A broken link counts as a file: it is reported, not taken for "no configuration".
    file = flags.config or (DEFAULT_FILE if os.path.lexists(DEFAULT_FILE) else None)
    if not file and (near_miss := DEFAULT_FILE.with_suffix(".yml")).exists():
        raise SetupError(f"{near_miss} would not be read. Rename it to {DEFAULT_FILE}, or give it with --config.")
    return file, read_document(file) if file else Document()


def _settings(
    flags: Flags,
    file: Path | None,
    values: dict[str, Any],
    *,
    with_secrets: bool = True,
    upstreams: object = None,
    had_keys: bool = False,
    is_partial: bool = False,
) -> Settings:
    flagged = _flagged(flags)
    if upstreams and "upstreams" not in values:
        flagged.setdefault("upstreams", ("The command's own base URL", upstreams))
    values = {key: value for key, value in values.items() if key not in flagged}
    if file:
        values = expand(values, file, with_secrets=with_secrets)
        if isinstance(store := values.get("store"), str) and (path := sqlite_path(store)) and path.name:
            values["store"] = f"sqlite:{(file.parent / path).absolute()}"
    values |= {key: value for key, (_, value) in flagged.items()}
    for section, key, value in [("log", "format", flags.log_format), ("admin", "token", flags.admin_token)]:
        if value and isinstance(values.get(section), dict | None):
            values[section] = {**(values.get(section) or {}), key: value}
    try:
        context = {"folder": file.parent if file else "", "had_keys": had_keys, "is_partial": is_partial}
        return Settings.model_validate(values, context=context)
    except ValidationError as error:
        said = describe_validation_error(error, Settings)
        for key, (flag, _) in flagged.items():
            if said.startswith(key):
                raise SetupError(f"{flag}: {said.partition(': ')[2]}") from None
        raise SetupError(f"{file or 'configuration'}: {said}") from None


def _flagged(flags: Flags) -> dict[str, tuple[str, object]]:
    """The keys that flags set, each with its flag and its value."""
    values: dict[str, tuple[str, object]] = {
        "listen": ("--listen", flags.listen),
        "store": ("--store", flags.store),
        "upstreams": ("--upstream", flags.upstream and [{"name": "--upstream", "url": flags.upstream}]),
    }
    return {key: pair for key, pair in values.items() if pair[1] not in (None, "")}


def _refuse_blanks(settings: Settings, blanks: Sequence[Place], file: Path | None) -> None:
    """A blank would switch an optional setting off, where its writer most likely forgot the value."""
    for place in blanks:
        if _is_none(settings, place):
            raise SetupError(f"{file}: {describe_place(place)}is empty. Give it a value, or remove the key.")


def _is_none(value: object, place: Place) -> bool:
    for part in place:
        members = _members(value)
        if part not in members:
            return False
        value = members[part]
    return value is None


def _members(value: object) -> dict[Any, object]:
    if isinstance(value, list):
        return dict(enumerate(value))
    if isinstance(value, BaseModel):
        return dict(iter(value))
    return value if isinstance(value, dict) else {}


def _check_callers(callers: Sequence[Caller], policies: Sequence[ConfiguredPolicy], file: Path | None) -> None:
    """Refuses a policy that could never apply."""
    for policy in policies:
        place = f"{file or 'configuration'}: the policy {policy.name}"
        scopes = {limit.scope for limit in policy.limits} | {rate.scope for rate in policy.rates}
        if not callers and (policy.entry.keys or policy.entry.teams or "team" in scopes):
            raise SetupError(f"{place} is for some callers or teams, but there are none. Add `keys`.")
        if callers and not any(policy.applies(None, caller) for caller in callers):
            raise SetupError(f"{place} applies to no caller. Check its `keys` and `teams` against `keys`.")
        if "team" in scopes and not any(caller.team for caller in callers):
            raise SetupError(f"{place} has `scope: team`, but no key has a team. Add `team` to `keys`.")
