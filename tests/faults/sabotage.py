"""A policy that breaks the settling of the proxy that loads it, to show that the simulation would notice."""

from msgspec.structs import replace

from checkrein import Policy
from checkrein.budget import leases
from checkrein.store.records import Amount, Charge, Session

_charge = leases._charge


def never_charges(transaction, lease, event, also):
    _charge(transaction, lease, replace(event, charge=Charge()), also)


def charges_twice(transaction, lease, event, also):
    _charge(transaction, lease, event, also)
    _charge(transaction, replace(lease, held=Amount()), event)


def keeps_the_reservation(transaction, lease, event, also):
    _charge(transaction, replace(lease, held=Amount()), event, also)


def forgets_the_totals(transaction, lease, event, also):
    _charge(transaction, lease, event, also)
    session = transaction.get(Session, lease.session)
    session.spent.add(event.charge, -1)
    leases.save_session(transaction, session)


class Sabotage(Policy):
    """Settles one call in `one_in` wrongly."""

    fault: str
    one_in: int

    def before_call(self, call):
        def charge(transaction, lease, event, also=None, output=0):
            is_due = sum(event.call.encode()) % self.one_in == 0
            (globals()[self.fault] if is_due else _charge)(transaction, lease, event, also)
            return transaction.get(Session, lease.session)

        leases._charge = charge
