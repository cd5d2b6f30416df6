"""All that the pipeline works with under one configuration. A reload makes a new one."""

import functools
import inspect
import logging
from collections import Counter
from collections.abc import Sequence

from checkrein.bookkeeper import Bookkeeper
from checkrein.cache import Cache
from checkrein.clients.table import ClientTable
from checkrein.config.load import Configuration
from checkrein.config.settings import Settings
from checkrein.counting.estimates import Estimator
from checkrein.counting.prices import Catalogue, Rates
from checkrein.digests import digest
from checkrein.installed import Installed, Lineup
from checkrein.logs import log
from checkrein.metrics import Metrics
from checkrein.sessions.ids import Caller
from checkrein.upstream.routing import Route
from checkrein.view.viewer import Viewer

_MOST_FAILURES = 5

Changes = tuple[tuple[Installed, int], ...]
"""The policies that changed a message, each with the tokens that it saved."""
Rewritten = tuple[str | None, Changes]
"""A message's new text, if it has one, and who changed it."""


def catalogue_for(settings: Settings) -> Catalogue:
    return Catalogue({name: Rates.per_million(**dict(price)) for name, price in settings.prices.items()})


class Engine:
    def __init__(
        self,
        configuration: Configuration,
        routes: Sequence[Route],
        keeper: Bookkeeper,
        metrics: Metrics,
        estimator: Estimator | None = None,
    ) -> None:
        self.settings = settings = configuration.settings
        self.policies = configuration.policies
        self.by_name = {policy.name: policy for policy in self.policies}
        self.routes = routes
        self.keeper = keeper
        self.metrics = metrics
        self.estimator = estimator or Estimator()
        self.table = ClientTable(settings.clients)
        self.viewer = Viewer(self.table)
        self.catalogue = catalogue_for(settings)
        self.callers = [Caller(key.name, key.team) for key in settings.keys]
        self.rewrites: Cache[int, Rewritten] = Cache(16 << 20)
        self.editing = digest(Lineup(self.policies, Caller()).editing)[:8]
        self.in_flight = 0
        self.failures: Counter[str] = Counter()
        """The first few ways in which requests failed, for the receipt of `run`."""
        self.is_live = True
        """False in a replay, whose outcomes no policy should tell anyone about."""
        self.lineup = functools.lru_cache(1_024)(self._lineup)
        metrics.start_at_zero(self.policies, self.callers)

    def _lineup(self, caller: Caller, asked_for: str) -> Lineup:
        models = (asked_for, self.settings.aliases.get(asked_for, asked_for))
        return Lineup([policy for policy in self.policies if policy.applies(models, caller)], caller)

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
