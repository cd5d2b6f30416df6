"""A policy as it is configured: with its name, its selectors, and what to do if it crashes."""

import json
from collections.abc import Sequence, Set

from checkrein.api.globs import glob_matcher
from checkrein.api.limits import Limit
from checkrein.api.policy import Policy
from checkrein.budget.ledger import ScopedLimit, session_limits
from checkrein.plugins.entry import PolicyEntry
from checkrein.sessions.ids import Caller


class ConfiguredPolicy:
    def __init__(self, policy: Policy, name: str, entry: PolicyEntry) -> None:
        self.policy = policy
        self.name = name
        self.entry = entry
        self.shadow = entry.shadow
        self.limits: Sequence[Limit] = tuple(policy.limits())
        self._selectors = [glob_matcher(globs) if globs else None for globs in (entry.models, entry.keys, entry.teams)]

    def has(self, hook: str) -> bool:
        return getattr(type(self.policy), hook) is not getattr(Policy, hook)

    def applies(self, models: Sequence[str] | None, caller: Caller) -> bool:
        """`models` has the client's name and the one in use, so that an alias escapes no policy. None is any."""
        return all(
            not matches or names is None or any(name is not None and matches(name) for name in names)
            for matches, names in zip(self._selectors, (models, [caller.key], [caller.team]), strict=True)
        )

    def claim(self, limit: Limit, caller: Caller) -> ScopedLimit:
        # A caller in no team is a team of its own, so that leaving `team` out is no way around a team's budget.
        key = caller.key or "default"
        subjects = {"session": "", "key": key, "team": caller.team or f"key:{key}", "global": "all"}
        # In shadow it keeps books of its own, or the calls that it sees would count against a real limit.
        return ScopedLimit(limit, self.name, subjects[limit.scope] + (" (shadow)" if self.shadow else ""), self.shadow)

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


def _settings(policy: Policy) -> str:
    """The same in every process, as a `repr` with a set or an address in it would not be."""
    values = {name: getattr(policy, name) for name in type(policy).model_fields}
    return json.dumps(
        values, default=lambda value: sorted(map(str, value)) if isinstance(value, Set) else "", skipkeys=True
    )


class PolicyChain:
    """The policies that apply to one caller and model, sorted by hook."""

    def __init__(self, policies: Sequence[ConfiguredPolicy], caller: Caller) -> None:
        self.rewriters = [policy for policy in policies if policy.has("rewrite")]
        self.rewritten_kinds = {kind for policy in self.rewriters for kind in policy.policy.kinds}
        self.before = [policy for policy in policies if policy.has("before_call")]
        self.after = [policy for policy in policies if policy.has("after_call")]
        self.worders = [policy for policy in policies if policy.has("final_message") and not policy.shadow]
        self.finishers = [policy for policy in policies if policy.has("finish")]
        self.claims = [policy.claim(limit, caller) for policy in policies for limit in policy.limits]
        self.session_limits = session_limits(self.claims)
        self.needs_price = any(claim.limit.unit == "usd" and not claim.shadow for claim in self.claims)
        self.rewriting = hash(tuple(policy.name for policy in self.rewriters))
        self.editing = "\n".join(
            f"{policy.name} {policy.shadow} {_settings(policy.policy)}" for policy in self.rewriters
        )
        """Changes whenever a change in the configuration may change an old message."""
