"""Runs a policy's hook. A crash is never swallowed: it fails the request, or is logged and counted."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from checkrein.errors import ProxyError
from checkrein.pipeline.passage import Passage
from checkrein.plugins.configured import ConfiguredPolicy
from checkrein.telemetry.logs import log

T = TypeVar("T")


async def run_hook(
    passage: Passage,
    policy: ConfiguredPolicy,
    hook: str,
    use: Callable[[Any], T],
    *arguments: object,
    in_thread: bool = False,
) -> T | None:
    """Returns `use` of the hook's result, or None if the policy is skipped. A fault in either is the policy's."""
    try:
        method = getattr(policy.policy, hook)
        result = await asyncio.to_thread(method, *arguments) if in_thread else method(*arguments)
        if result and inspect.isawaitable(result):
            result = await result
        return None if result is None else use(result)
    except ProxyError:
        raise  # The store failed under the hook.
    except (Exception, SystemExit) as error:
        passage.runtime.metrics.policy_error(policy.name)
        log(logging.ERROR, "policy_failed", policy=policy.name, hook=hook, session=passage.session, error=error)
        if policy.entry.on_error == "skip" or policy.shadow or hook == "finish":
            return None
        message = (
            f"The policy {policy.name} failed in {hook} with {type(error).__name__}. The proxy's log has the trace."
        )
        raise ProxyError(500, "policy_failed", message) from error


def verdicts(result: object, allowed: tuple[type, ...]) -> Sequence[Any]:
    found = result if isinstance(result, list | tuple) else [result]
    for verdict in found:
        if not isinstance(verdict, allowed):
            names = ", ".join(kind.__name__ for kind in allowed)
            raise TypeError(f"this hook returns {names}, a list of them, or None; not {type(verdict).__name__}")
    return found


def text_result(result: object) -> str:
    if not isinstance(result, str):
        raise TypeError(f"this hook returns a str or None, not {type(result).__name__}")
    return result
