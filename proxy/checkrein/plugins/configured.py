"""A policy as it is configured: with its name, its selectors, and what to do if it crashes."""

import json
from collections.abc import Sequence

from checkrein.api.globs import glob_matcher
from checkrein.api.limits import Limit, Rate, Scope
from checkrein.api.policy import Policy
from checkrein.budget.limits import ScopedLimit, ScopedRate
from checkrein.digests import digest
from checkrein.plugins.entry import PolicyEntry
from checkrein.sessions.ids import Caller


class ConfiguredPolicy:
    """One entry of `policies`, built and named."""

    def __init__(self, policy: Policy, name: str, entry: PolicyEntry) -> None:
        self.policy = policy
        self.name = name
        self.entry = entry
        self.shadow = entry.shadow
        self.limits: Sequence[Limit] = tuple(policy.limits())
        self.rates: Sequence[Rate] = tuple(policy.rates()) if self.has("rates") else ()  # It may be a setting.
        self.is_strict = policy.is_strict and not entry.shadow
        self.hook_timeout = entry.hook_timeout or policy.hook_timeout
        self._selectors = [glob_matcher(globs) if globs else None for globs in (entry.models, entry.keys, entry.teams)]

    def has(self, hook: str) -> bool:
        return getattr(type(self.policy), hook) is not getattr(Policy, hook)

    def applies(self, models: Sequence[str] | None, caller: Caller) -> bool:
        """`models` has the client's name and the one in use, so that an alias escapes no policy. None is any."""
        return all(
            not matches or names is None or any(name is not None and matches(name) for name in names)
            for matches, names in zip(self._selectors, (models, [caller.key], [caller.team]), strict=True)
        )

    def scoped_limit(self, limit: Limit, caller: Caller) -> ScopedLimit:
        entry = self.entry
        # A selector matters only where it can tell apart two calls of one subject.
        keys = entry.keys if limit.scope in ("team", "global") else None
        teams = entry.teams if limit.scope == "global" else None
        selectors = [sorted(set(globs or ()) if globs != ["*"] else ()) for globs in (entry.models, keys, teams)]
        return ScopedLimit(
            limit=limit,
            policy=self.name,
            subject=self._subject(limit.scope, caller),
            shadow=self.shadow,
            selection=digest(json.dumps(selectors))[:8] if any(selectors) else "",
            models=tuple(selectors[0]),
        )

    def scoped_rate(self, rate: Rate, caller: Caller) -> ScopedRate:
        return ScopedRate(rate, self.name, self._subject(rate.scope, caller), self.shadow)

    def _subject(self, scope: Scope, caller: Caller) -> str:
        # A caller in no team is a team of its own, so that leaving `team` out is no way around a team's budget.
        key = caller.key or "default"
        subjects = {"session": "", "key": key, "team": caller.team or f"key:{key}", "global": "all"}
        # In shadow it has an account of its own, or the calls that it sees would count against a real limit.
        return subjects[scope] + (" (shadow)" if self.shadow else "")

    def is_held_out(self, session: str) -> bool:
        """The same for a session on every replica, and independent between policies."""
        return (
            int(digest("holdout", self.entry.holdout_group or self.name, session)[:12], 16)
            < self.entry.holdout * 16**12
        )

    def describe(self) -> str:
        """For people. Settings that a policy marks `repr=False`, such as a webhook's URL, are left out."""
        fields = type(self.policy).model_fields
        given = self.entry.model_dump(exclude_unset=True, exclude={"use", "name"})
        shown = [f"{key}={_as_written(value)}" for key, value in given.items() if key not in fields or fields[key].repr]
        return f"{self.name} ({', '.join(shown)})" if shown else self.name


def _as_written(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_as_written, value))}]"
    if isinstance(value, str) and value.isprintable():
        return value
    is_whole = isinstance(value, float) and value.is_integer()
    return f"{value:.0f}" if is_whole else json.dumps(value, ensure_ascii=False, default=str)
