import asyncio
from collections.abc import Iterator
from typing import Literal
from urllib.parse import urlsplit

import aiohttp
from pydantic import ConfigDict, Field, PrivateAttr, field_validator

from checkrein import Outcome, Pause, Policy

_PAUSES = (0.5, 1.5)
_LONGEST_PAUSE = 5.0
_TIMEOUT = aiohttp.ClientTimeout(total=8, connect=3)
_AT_ONCE = 8
_MOST_WAITING = 1_000
_LONGEST_DETAIL = 1_000

Event = dict[str, str | int | float | None]


class DeliveryError(Exception):
    """An event did not reach the webhook. The message never holds the URL."""


class Webhook(Policy):
    """Tell people when a run is stopped or paused, or the model is given a note, in JSON that Slack accepts."""

    model_config = ConfigDict(hide_input_in_errors=True)

    url: str = Field(repr=False)
    """Where to post. It is a secret, and is never logged or shown."""
    on: list[Literal["stop", "notice", "pause"]] = Field(default=["stop", "notice", "pause"], min_length=1)
    """The events to post: stops, notes to the model, and calls that wait for a person. A stop that waits is both."""

    _slots: asyncio.Semaphore = PrivateAttr(default_factory=lambda: asyncio.Semaphore(_AT_ONCE))
    _waiting: int = 0

    @field_validator("url")
    @classmethod
    def _can_be_posted_to(cls, url: str) -> str:
        try:
            parts = urlsplit(url.strip())
            usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise ValueError("should be a whole URL that begins with https:// or http://")
        return url.strip()

    async def finish(self, outcome: Outcome) -> None:
        events = list(self._events(outcome))
        faults = [f"a {event['event']}: {fault}" for event in events if (fault := await self._deliver(event))]
        if faults:
            raise DeliveryError(f"The webhook was not told of {'; '.join(faults)}.")

    def _events(self, outcome: Outcome) -> Iterator[Event]:
        if "notice" in self.on:
            for notice in outcome.notices:
                yield _event(outcome, "notice", notice.policy, None, notice.text)
        if pause := outcome.pause:
            if "pause" in self.on or ("stop" in self.on and outcome.stop):
                yield _pause_event(outcome, pause)
        elif "stop" in self.on and outcome.stop and outcome.stop_is_new:
            yield _event(outcome, "stop", outcome.stopped_by, outcome.stop.reason, outcome.stop.detail)

    async def _deliver(self, event: Event) -> str | None:
        """Returns what went wrong, if the event didn't arrive."""
        if self._waiting >= _MOST_WAITING:
            return f"{self._waiting:,} events are waiting for it already"
        self._waiting += 1
        try:
            async with self._slots:
                fault, asked_for = await self._post(event)
                for pause in _PAUSES:
                    if asked_for is None:
                        break
                    await asyncio.sleep(min(max(pause, asked_for), _LONGEST_PAUSE))
                    fault, asked_for = await self._post(event)
                return fault
        finally:
            self._waiting -= 1

    async def _post(self, event: Event) -> tuple[str | None, float | None]:
        """Returns the fault, and the least pause before another try, if one is safe and may help."""
        # Only the class of an error is named, because aiohttp's messages quote the URL.
        try:
            async with (
                aiohttp.ClientSession(timeout=_TIMEOUT, trust_env=True) as http,
                http.post(self.url, json=event, allow_redirects=False) as reply,
            ):
                status, after = reply.status, reply.headers.get("Retry-After", "")
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            return f"no connection ({type(error).__name__})", 0
        except (aiohttp.ClientError, OSError, ValueError) as error:
            return f"no answer ({type(error).__name__})", None  # It may have arrived, and must not arrive twice.
        if 200 <= status < 300:
            return None, None
        again = status in (408, 429) or status >= 500
        return f"it answered {status}", (float(after) if after.isdecimal() else 0) if again else None


def _for_slack(text: str) -> str:
    """Slack reads <…> as a link or a mention, and the agent chooses its session's id."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _pause_event(outcome: Outcome, pause: Pause) -> Event:
    event, seconds = _event(outcome, "pause", outcome.paused_by, pause.reason, str(pause.detail)), pause.wait or 0
    span = f"{seconds / 60:,.0f} minutes" if seconds >= 120 else f"{seconds:g} s"
    advice = _for_slack(f"It waits for {span}. To let it go on:\n{pause.command}")
    return event | {"text": f"{event['text']}\n{advice}", "command": pause.command, "wait": seconds}


def _event(outcome: Outcome, kind: str, policy: str | None, reason: str | None, detail: str) -> Event:
    # The lines after the first may quote the conversation.
    detail = next(iter(detail.splitlines()), "")[:_LONGEST_DETAIL]
    spent = outcome.spent
    did = {"stop": "stopped", "pause": "paused", "notice": "gave the model a note in"}[kind]
    text = (
        f"checkrein {did} session {outcome.session} ({policy}): {detail or reason}\n"
        f"So far: {spent.calls:,} call{'' if spent.calls == 1 else 's'}, {spent.tokens:,} tokens,"
        f" ${spent.usd:,.{4 if 0 < spent.usd < 0.01 else 2}f}."
    )
    return {
        "text": _for_slack(text),
        "event": kind,
        "session": outcome.session,
        "policy": policy,
        "reason": reason,
        "detail": detail,
        "model": outcome.model,
        "key": outcome.key,
        "team": outcome.team,
        "calls": spent.calls,
        "tokens": spent.tokens,
        "usd": spent.usd,
    }
