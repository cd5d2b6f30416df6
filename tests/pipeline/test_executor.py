"""Every kind of call goes through one executor, and so gets the same credentials, reservations and timing."""

import time
import types

from tests.support.agent import Agent
from tests.support.model import ScriptedModel, Turn
from tests.support.proxy import wait_until

POLICIES = """
from checkrein import Note, Policy, Retry

class AsksFirst(Policy):
    model: str | None = None

    async def before_call(self, call):
        return Note(await call.ask("Any advice?", model=self.model))

class AsksAfterwards(Policy):
    async def after_call(self, call, reply):
        balance_is_free = "fine" in await call.ask("Is this fine?", max_tokens=100)
        return None if balance_is_free else Retry("Again.")
"""


def test_a_second_upstream_never_gets_the_clients_credential(host, model, way, tmp_path):
    (rules := tmp_path / "rules.py").write_text(POLICIES)
    with ScriptedModel(Turn("Be brief.")) as second:
        upstreams = [{"url": second.url, "models": ["adviser"]}, {"url": model.url}]
        proxy = host(upstreams=upstreams, policies=[{"use": f"{rules}:AsksFirst", "model": "adviser"}])
        headers = {"x-gateway-token": "agents-own-token", "cookie": "id=agents-own-cookie"}
        Agent(proxy.base_url("s"), *way, key="agents-own-key", headers=headers).hear("Go.").call()
    (asked,) = second.calls
    assert "agents-own" not in f"{asked.http.raw_path} {list(asked.headers.items())}"
    assert "agents-own-key" in str(list(model.calls[0].headers.values())) and "Be brief." in model.calls[0].text


def test_a_question_to_the_clients_own_upstream_has_its_credential(host, model, tmp_path):
    (rules := tmp_path / "rules.py").write_text(POLICIES)
    proxy = host(policies=[{"use": f"{rules}:AsksFirst", "model": "gpt-4o-mini"}])
    Agent(proxy.base_url("s"), key="agents-own-key").hear("Go.").call()
    assert [call.headers["Authorization"] for call in model.calls] == ["Bearer agents-own-key"] * 2


def test_a_question_after_the_call_does_not_wait_for_that_calls_reservation(host, model, way, tmp_path):
    (rules := tmp_path / "rules.py").write_text(POLICIES)
    model.script = [Turn("Done."), Turn("It is fine.")]
    # The agent's call reserves all 15,000, and with no wait allowed, a question behind it would be refused.
    proxy = host(policies=[f"{rules}:AsksAfterwards", {"use": "budget", "tokens": 15_000, "max_wait": 0}])
    limit = {"max_tokens": 16_000} if way[0] == "messages" else {}
    assert Agent(proxy.base_url("s"), *way, **limit).hear("Go.").call().text == "Done."
    assert proxy.session("s")["tokens"]["total"] == sum(map(sum, model.billed)) and len(model.calls) == 2


def test_the_time_that_an_embedding_takes_is_not_the_proxys_overhead(host, model, monkeypatch):
    # The provider takes an hour by the clock, which no slowness of this machine could add up to.
    real = time.monotonic
    clock = types.SimpleNamespace(monotonic=lambda: real() + 3_600 * len(model.billed), time=time.time)
    for module in ("exchange", "finalizer"):
        monkeypatch.setattr(f"checkrein.pipeline.{module}.time", clock)
    proxy = host()
    Agent(proxy.base_url("s")).client.embeddings.create(model="text-embedding-3-small", input="Hi.")
    wait_until(lambda: proxy.metric("overhead_seconds_count"))
    assert proxy.metric("overhead_seconds_sum") < 600 and proxy.metric("upstream_duration_seconds_sum") >= 3_600
