"""What Prometheus sees. No label holds a session id, and no label can grow without bound."""

import functools
from collections.abc import Iterable, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics

from checkrein.counting.prices import to_usd
from checkrein.installed import Installed
from checkrein.sessions.ids import Caller
from checkrein.store.ledger import BUDGET_REASONS
from checkrein.store.records import Charge

MOST_NAMES = 100
RESULTS = ("ok", "stopped", "provider_error", "refused", "failed", "abandoned")

_KINDS = ("input", "cache_read", "cache_write", "output")
_FAST = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_SLOW = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)


class _Bounded:
    def __init__(self) -> None:
        self._names: set[str] = set()

    def __call__(self, name: str) -> str:
        if name not in self._names:
            if len(self._names) >= MOST_NAMES:
                return "other"
            self._names.add(name)
        return name


class Metrics:
    def __init__(self, *, with_callers: bool) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(namespace="checkrein", registry=registry)
        self.with_callers = with_callers
        callers = ["key", "team"] if with_callers else []

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"checkrein_{name}_total", text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"checkrein_{name}", text, labels, registry=registry)

        def histogram(name: str, text: str, buckets: Sequence[float]) -> Histogram:
            return Histogram(f"checkrein_{name}_seconds", text, buckets=buckets, registry=registry)

        shared = ("policy", "scope", "subject", "unit")
        self._requests = counter("requests", f"Requests, by outcome: {', '.join(RESULTS)}.", "api", "model", "outcome")
        self._tokens = counter(
            "tokens", f"Tokens charged, in disjoint kinds: {', '.join(_KINDS)}.", "model", "kind", *callers
        )
        self._cost = counter("cost_usd", "Cost charged, for models that have a price.", "model", *callers)
        self._stops = counter("stops", "Requests that met a stop.", "policy", "reason", *callers)
        self.budget_used = gauge("budget_used", "Spend against a shared budget in its current window.", *shared)
        self.budget_limit = gauge("budget_limit", "A shared budget's limit, grants included.", *shared)
        self._actions = counter(
            "policy_actions", "What policies did, or would have done.", "policy", "action", "shadow"
        )
        self._saved = counter("tokens_saved", "Input tokens that edits kept out of forwarded requests.", "policy")
        self._policy_errors = counter("policy_errors", "Crashes of a policy's hook.", "policy")
        self.store_errors = counter("store_errors", "Operations on the store that failed.")
        self.overhead = histogram(
            "overhead", "Time that the proxy added to a request, without waits for budget.", _FAST
        )
        self.upstream_duration = histogram("upstream_duration", "Time from calling a provider to its last byte.", _SLOW)
        self.first_token = histogram("first_token", "Time from calling a provider to a stream's first output.", _SLOW)
        self.in_flight = gauge("in_flight_requests", "Requests being served.")
        self._model, self._word = _Bounded(), _Bounded()
        # Looking a series up by its labels costs more than counting on it.
        self._series = functools.cache(lambda family, *labels: family.labels(*labels))
        self._spend = functools.cache(self._spend_series)

    def start_at_zero(self, policies: Iterable[Installed], callers: Sequence[Caller]) -> None:
        """A counter that first appears at 1 shows no increase, and so fires no alert."""
        stops = [("operator", "stopped_by_operator")]
        for policy in policies:
            self._series(self._policy_errors, policy.name)
            if policy.has("rewrite"):
                self._series(self._saved, policy.name)
            reasons = [*policy.policy.reasons, *(BUDGET_REASONS[limit.unit] for limit in policy.limits)]
            stops += [(policy.name, reason) for reason in reasons]
        for caller in callers or [Caller()]:
            for stop in stops:
                self._series(self._stops, *stop, *self._caller(caller))

    def _caller(self, caller: Caller) -> tuple[str, ...]:
        return (caller.key or "", caller.team or "") if self.with_callers else ()

    def request(self, api: str, model: str, result: str) -> None:
        self._series(self._requests, api, self._model(model), result).inc()

    def charge(self, model: str, caller: Caller, charge: Charge) -> None:
        amounts = (charge.input, charge.cache_read, charge.cache_write, charge.output, to_usd(charge.picos))
        for series, amount in zip(self._spend(self._model(model), caller), amounts, strict=True):
            if amount > 0:  # A counter can't go down, as the late correction of a lost call may.
                series.inc(amount)

    def _spend_series(self, model: str, caller: Caller) -> list[Counter]:
        who = self._caller(caller)
        return [*(self._tokens.labels(model, kind, *who) for kind in _KINDS), self._cost.labels(model, *who)]

    def stop(self, policy: str, reason: str, caller: Caller) -> None:
        self._series(self._stops, policy, self._word(reason), *self._caller(caller)).inc()

    def action(self, policy: str, action: str, shadow: bool, count: int = 1) -> None:
        self._series(self._actions, policy, self._word(action), "true" if shadow else "false").inc(count)

    def saved(self, policy: str, tokens: int) -> None:
        self._series(self._saved, policy).inc(max(tokens, 0))

    def policy_error(self, policy: str) -> None:
        self._series(self._policy_errors, policy).inc()
