"""Where a session's tokens went."""

from checkrein.admin.reports import Report
from checkrein.store.base import Store
from checkrein.store.records import Session


async def session_breakdown(store: Store, session: Session) -> Report:
    raise NotImplementedError
