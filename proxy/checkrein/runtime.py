"""All that the pipeline works with under one configuration. A reload makes a new one."""

import functools
import inspect
import logging
from collections import Counter
from collections.abc import Sequence

from checkrein.budget.calibration import Calibration
from checkrein.budget.ledger import BUDGET_REASONS
from checkrein.budget.prices.registry import ModelRegistry
from checkrein.budget.reservations import Reservations
from checkrein.cache import Cache
from checkrein.config.load import Configuration
from checkrein.config.settings import Settings
from checkrein.conversation.clients.table import ClientTable
from checkrein.conversation.reader import ConversationReader
from checkrein.digests import digest
from checkrein.plugins.configured import ConfiguredPolicy, PolicyChain
from checkrein.sessions.ids import Caller
from checkrein.telemetry.logs import log
from checkrein.telemetry.metrics import Metrics
from checkrein.upstream.routing import Route

_MOST_FAILURES = 5

Changes = tuple[tuple[ConfiguredPolicy, int], ...]
"""The policies that changed a message, each with the tokens that it saved."""
Rewritten = tuple[str | None, Changes]
"""A message's new text, if it has one, and who changed it."""


def model_registry_for(settings: Settings) -> ModelRegistry:
    return ModelRegistry(settings.prices)


class Runtime:
    def __init__(
        self,
        configuration: Configuration,
        routes: Sequence[Route],
        reservations: Reservations,
        metrics: Metrics,
        calibration: Calibration | None = None,
    ) -> None:
        self.settings = settings = configuration.settings
        self.policies = configuration.policies
        self.by_name = {policy.name: policy for policy in self.policies}
        self.routes = routes
        self.reservations = reservations
        self.metrics = metrics
        self.calibration = calibration or Calibration()
        self.table = ClientTable(settings.clients)
        self.conversation_reader = ConversationReader(self.table)
        self.model_registry = model_registry_for(settings)
        self.callers = [Caller(key.name, key.team) for key in settings.keys]
        self.rewrites: Cache[int, Rewritten] = Cache(16 << 20)
        self.editing = digest(PolicyChain(self.policies, Caller()).editing)[:8]
        self.in_flight = 0
        self.failures: Counter[str] = Counter()
        """The first few ways in which requests failed, for the receipt of `run`."""
        self.is_live = True
        """False in a replay, whose outcomes no policy should tell anyone about."""
        self.policy_chain = functools.lru_cache(1_024)(self._lineup)
        metrics.start_at_zero("operator", ["stopped_by_operator"], self.callers, rewrites=False)
        for policy in self.policies:
            reasons = [*policy.policy.reasons, *(BUDGET_REASONS[limit.unit] for limit in policy.limits)]
            metrics.start_at_zero(policy.name, reasons, self.callers, rewrites=policy.has("rewrite"))

    def _lineup(self, caller: Caller, asked_for: str) -> PolicyChain:
        models = (asked_for, self.settings.aliases.get(asked_for, asked_for))
        return PolicyChain([policy for policy in self.policies if policy.applies(models, caller)], caller)

    def count_failure(self, words: str) -> None:
        if words in self.failures or len(self.failures) < _MOST_FAILURES:
            self.failures[words] += 1

    async def close(self) -> None:
        for installed in self.policies:
            try:
                if inspect.isawaitable(closing := installed.policy.close()):
                    await closing
            except Exception as error:
                self.metrics.policy_error(installed.name)
                log(logging.ERROR, "policy_failed", policy=installed.name, hook="close", error=error)
        for route in self.routes:
            await route.upstream.close()
