"""Reads the settings of a request that change its price."""

from collections.abc import Mapping

from checkrein.wire.rawjson import as_name, loads
from checkrein.wire.usage import BillingOptions


def read_billing_options(fields: Mapping[str, bytes]) -> BillingOptions:
    return BillingOptions(as_name(loads(fields["service_tier"])) if "service_tier" in fields else "")
