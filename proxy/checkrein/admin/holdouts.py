"""Compares the sessions that had a policy with those held out from it."""

from collections.abc import Sequence

from checkrein.admin.reports import Report
from checkrein.store.base import Store


async def holdout_report(store: Store, policy: str, parameters: Sequence[tuple[str, str]]) -> Report:
    raise NotImplementedError
