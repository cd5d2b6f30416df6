"""What Prometheus sees. No label holds a session id, and no label can grow without bound."""

from collections.abc import Iterable, Sequence

from prometheus_client import CollectorRegistry, Gauge, ProcessCollector

from checkrein.sessions.ids import Caller
from checkrein.store.money import PICOS
from checkrein.store.records import Charge
from checkrein.telemetry.tallies import Counter, Histogram

MOST_NAMES = 100
RESULTS = ("ok", "stopped", "provider_error", "refused", "failed", "abandoned")

_KINDS = ("input", "cache_read", "cache_write", "output")
_FAST = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_SLOW = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)


class _Bounded(dict[str, str]):
    """The label for each name."""

    def __missing__(self, name: str) -> str:
        return self.setdefault(name, name) if len(self) < MOST_NAMES else "other"


class Metrics:
    def __init__(self, *, with_callers: bool) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(namespace="checkrein", registry=registry)
        self.with_callers = with_callers
        callers = ["key", "team"] if with_callers else []

        def counter(name: str, text: str, *labels: str, per_unit: int = 1) -> Counter:
            registry.register(made := Counter(f"checkrein_{name}_total", text, labels, per_unit))
            return made

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"checkrein_{name}", text, labels, registry=registry)

        def histogram(name: str, text: str, bounds: Sequence[float]) -> Histogram:
            registry.register(made := Histogram(f"checkrein_{name}_seconds", text, bounds))
            return made

        shared = ("policy", "scope", "subject", "unit")
        self._requests = counter("requests", f"Requests, by outcome: {', '.join(RESULTS)}.", "api", "model", "outcome")
        self._tokens = counter(
            "tokens", f"Tokens charged, in disjoint kinds: {', '.join(_KINDS)}.", "model", "kind", *callers
        )
        self._cost = counter(
            "cost_usd", "Cost charged, for models that have a price.", "model", *callers, per_unit=PICOS
        )
        self._stops = counter("stops", "Requests that met a stop.", "policy", "reason", *callers)
        self.budget_used = gauge("budget_used", "Spend against a shared budget in its current window.", *shared)
        self.budget_limit = gauge("budget_limit", "A shared budget's limit, grants included.", *shared)
        self._actions = counter(
            "policy_actions", "What policies did, or would have done.", "policy", "action", "shadow"
        )
        self._saved = counter("tokens_saved", "Input tokens that edits kept out of forwarded requests.", "policy")
        self._policy_errors = counter("policy_errors", "Crashes of a policy's hook.", "policy")
        self._store_errors = counter("store_errors", "Operations on the store that failed.")
        self.overhead = histogram(
            "overhead", "Time that the proxy added to a request, without waits for budget.", _FAST
        )
        self.upstream_duration = histogram("upstream_duration", "Time from calling a provider to its last byte.", _SLOW)
        self.first_token = histogram("first_token", "Time from calling a provider to a stream's first output.", _SLOW)
        self.in_flight = gauge("in_flight_requests", "Requests being served.")
        self._models, self._words = _Bounded(), _Bounded()

    def start_at_zero(self, policy: str, reasons: Iterable[str], callers: Sequence[Caller], *, rewrites: bool) -> None:
        """A counter that first appears at 1 shows no increase, and so fires no alert."""
        self._policy_errors.sums.setdefault((policy,), 0)
        if rewrites:
            self._saved.sums.setdefault((policy,), 0)
        for reason in reasons:
            for caller in callers or [Caller()]:
                self._stops.sums.setdefault((policy, reason, *self._caller(caller)), 0)

    def _caller(self, caller: Caller) -> tuple[str, ...]:
        return (caller.key or "", caller.team or "") if self.with_callers else ()

    def request(self, api: str, model: str, result: str) -> None:
        self._requests.sums[api, self._models[model], result] += 1

    def charge(self, model: str, caller: Caller, charge: Charge) -> None:
        model, who, tokens = self._models[model], self._caller(caller), self._tokens.sums
        # A counter can't go down, as the late correction of a lost call may.
        for kind in _KINDS:
            tokens[model, kind, *who] += max(getattr(charge, kind), 0)
        self._cost.sums[model, *who] += max(charge.picos, 0)

    def stop(self, policy: str, reason: str, caller: Caller) -> None:
        self._stops.sums[policy, self._words[reason], *self._caller(caller)] += 1

    def action(self, policy: str, action: str, shadow: bool) -> None:
        self._actions.sums[policy, self._words[action], "true" if shadow else "false"] += 1

    def saved(self, policy: str, tokens: int) -> None:
        self._saved.sums[policy,] += max(tokens, 0)

    def policy_error(self, policy: str) -> None:
        self._policy_errors.sums[policy,] += 1

    def store_error(self) -> None:
        self._store_errors.sums[()] += 1
