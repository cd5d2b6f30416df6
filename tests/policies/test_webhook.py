import asyncio
import dataclasses
import threading
import traceback

import pytest
from aiohttp import web
from pydantic import ValidationError

from checkrein import Notice, Outcome, Spend, Stop
from checkrein.testing import step, user
from checkrein_policies import webhook
from checkrein_policies.webhook import DeliveryError, Webhook
from tests.support.model import ScriptedModel, Turn
from tests.support.proxy import Proxy, checkrein, wait_until

SECRET = "T0-s3cret"
QUIET = Outcome("night", "gpt-4o", "ci", "platform", "ok", Spend(1_200, 0.5, 3))
STOPPED = dataclasses.replace(
    QUIET,
    result="stopped",
    stop=Stop("too_many_errors", "10 steps in a row failed.\nThe last error: private"),
    stopped_by="errors",
    stop_is_new=True,
)
BOTH = dataclasses.replace(STOPPED, notices=(Notice("budget", "80% is used."),))


class Receiver(ScriptedModel):
    """Answers with each of `statuses` in turn, once `gate` is open. A status of 0 hangs up."""

    def __init__(self, *statuses):
        super().__init__()
        self.statuses, self.events, self.gate = list(statuses), [], threading.Event()
        self.gate.set()

    @property
    def hook(self):
        return f"{self.url}/{SECRET}"

    async def _handle(self, http):
        self.events.append(await http.json())
        while not self.gate.is_set():
            await asyncio.sleep(0.01)
        status = self.statuses.pop(0) if self.statuses else 200
        if not status:
            http.transport.close()
        return web.Response(status=status or 200, headers={"Location": self.hook})


@pytest.fixture(autouse=True)
def no_pauses_and_no_proxy(monkeypatch):
    monkeypatch.setattr(webhook, "_PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


async def told(outcome, *statuses, **settings):
    with Receiver(*statuses) as receiver:
        await Webhook(url=receiver.hook, **settings).finish(outcome)
    return receiver.events


async def test_a_stop_is_posted_with_text_and_plain_fields_but_no_quote():
    (event,) = await told(STOPPED)

    text = event.pop("text")
    assert all(part in text for part in ("night", "10 steps in a row failed", "1,200 tokens")) and "private" not in text
    assert event == {
        "event": "stop",
        "session": "night",
        "policy": "errors",
        "reason": "too_many_errors",
        "detail": "10 steps in a row failed.",
        "model": "gpt-4o",
        "key": "ci",
        "team": "platform",
        "calls": 3,
        "tokens": 1_200,
        "usd": 0.5,
    }


async def test_a_session_id_cannot_mention_a_channel():
    (event,) = await told(dataclasses.replace(STOPPED, session="<!channel> & co"))

    assert "&lt;!channel&gt; &amp; co" in event["text"]


@pytest.mark.parametrize("on", [["stop"], ["notice"], ["notice", "stop"]])
async def test_on_chooses_the_events(on):
    assert [event["event"] for event in await told(BOTH, on=on)] == on


@pytest.mark.parametrize("outcome", [QUIET, dataclasses.replace(STOPPED, stop_is_new=False)])
async def test_nothing_new_posts_nothing(outcome):
    assert await told(outcome) == []


async def test_a_passing_fault_is_tried_again():
    assert len(await told(STOPPED, 503, 429)) == 3


@pytest.mark.parametrize(("status", "tries"), [(500, 3), (404, 1), (307, 1), (0, 1)])
async def test_a_failed_delivery_raises_without_the_url_and_the_next_event_still_goes(status, tries):
    with Receiver(*[status] * tries) as receiver, pytest.raises(DeliveryError) as raised:
        await Webhook(url=receiver.hook).finish(BOTH)

    assert [event["event"] for event in receiver.events] == ["notice"] * tries + ["stop"]
    assert SECRET not in "".join(traceback.format_exception(raised.value))


async def test_a_receiver_that_is_gone_raises_without_the_url():
    with Receiver() as receiver:
        policy = Webhook(url=receiver.hook)

    with pytest.raises(DeliveryError, match="no connection") as raised:
        await policy.finish(STOPPED)
    assert SECRET not in "".join(traceback.format_exception(raised.value)) + repr(policy)


async def test_a_slow_receiver_meets_a_bounded_number_of_posts_and_a_bounded_queue(monkeypatch):
    monkeypatch.setattr(webhook, "_MOST_WAITING", 12)
    with Receiver() as receiver:
        receiver.gate.clear()
        policy = Webhook(url=receiver.hook)
        posts = asyncio.gather(*(policy.finish(STOPPED) for _ in range(15)), return_exceptions=True)
        await asyncio.to_thread(wait_until, lambda: len(receiver.events) >= 8)
        at_once = len(receiver.events)
        receiver.gate.set()
        refused = [result for result in await posts if isinstance(result, DeliveryError)]

    assert (at_once, len(receiver.events), len(refused)) == (8, 12, 3)


@pytest.mark.parametrize("url", [SECRET, f"ftp://localhost/{SECRET}", f"http://localhost:port/{SECRET}"])
def test_a_wrong_url_is_refused_without_being_shown(url):
    with pytest.raises(ValidationError, match="whole URL") as raised:
        Webhook(url=url)
    assert SECRET not in str(raised.value)


@pytest.mark.slow
def test_through_the_proxy_each_event_is_posted_once_and_no_reply_waits_for_it(tmp_path):
    with Receiver(404) as receiver, ScriptedModel(Turn(calls=[("search", {})])) as model:
        receiver.gate.clear()
        with Proxy(tmp_path, model.url, policies=[{"use": "loops"}, {"use": "webhook", "url": receiver.hook}]) as proxy:
            messages = [user("Go.")]
            for _ in range(6):
                messages += step("search", {}, "No hits.")
                reply = proxy.http.post(
                    f"{proxy.base_url('night')}/chat/completions", json={"model": "m", "messages": messages}
                )
            assert reply.headers["x-checkrein-stop"] == "loop_detected"
            proxy.process.terminate()
            receiver.gate.set()
            proxy.process.wait(30)

    assert sorted(event["event"] for event in receiver.events) == ["notice", "stop"]
    assert "it answered 404" in proxy.log
    assert SECRET not in proxy.log + checkrein(tmp_path, "check").stdout
