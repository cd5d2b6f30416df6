"""Every hook has a deadline, after which `on_error` decides."""

import pytest

from tests.support.agent import ERRORS, Agent
from tests.support.model import Turn
from tests.support.proxy import Proxy, wait_until

POLICIES = """
import asyncio, time
from checkrein import Note, Policy, Stop

class Hangs(Policy):
    hook: str

    async def _maybe(self, hook):
        if hook == self.hook:
            await asyncio.Event().wait()

    def rewrite(self, message): return self._maybe("rewrite")
    def before_call(self, call): return self._maybe("before_call")
    def check_model(self, model): return self._maybe("check_model")
    def after_call(self, call, reply): return self._maybe("after_call")
    def finish(self, outcome): return self._maybe("finish")

class Blocks(Policy):
    def before_call(self, call):
        try:
            time.sleep(3_600)
        except Exception:
            return Stop("swallowed")

class BlocksInAsync(Policy):
    after: str
    seconds: float = 3_600

    async def before_call(self, call):
        if self.after == "an await":
            await asyncio.sleep(0)
        if self.after == "a question":
            await call.ask("Any advice?")
        time.sleep(self.seconds)
        return Stop("late")

class Patient(Policy):
    async def before_call(self, call):
        return Note(await call.ask("Any advice?"))
"""


@pytest.fixture
def rules(tmp_path):
    (path := tmp_path / "rules.py").write_text(POLICIES)
    return path


@pytest.mark.parametrize("hook", ["rewrite", "before_call", "check_model", "after_call"])
def test_a_hook_that_never_returns_fails_the_request_or_is_skipped(host, rules, hook):
    entry = {"use": f"{rules}:Hangs", "name": "slow", "hook": hook, "hook_timeout": 0.05}
    proxy = host(policies=[entry])
    with pytest.raises(ERRORS, match=f"slow took over 0.05 s in {hook}") as failure:
        Agent(proxy.base_url("s")).hear("Go.").call()
    assert failure.value.status_code == 500 and not any(proxy.session("s")["reserved"].values())

    proxy = host(policies=[{**entry, "on_error": "skip"}])
    assert Agent(proxy.base_url("s")).hear("Go.").call().text == "Hello."
    assert proxy.metric("policy_errors_total", policy="slow") >= 1


def test_finish_has_a_deadline_too(host, rules):
    proxy = host(policies=[{"use": f"{rules}:Hangs", "name": "slow", "hook": "finish", "hook_timeout": 0.05}])
    Agent(proxy.base_url()).hear("Go.").call()
    wait_until(lambda: proxy.metric("policy_errors_total", policy="slow") == 1)


def test_the_time_of_a_question_does_not_count(host, model, rules):
    model.script = [Turn("Be brief.", delay=0.4), Turn("Done.")]
    proxy = host(policies=[{"use": f"{rules}:Patient", "hook_timeout": 0.3}])
    assert Agent(proxy.base_url()).hear("Go.").call().text == "Done."
    assert "Be brief." in model.calls[1].text


def test_a_plain_hook_that_blocks_the_process_is_interrupted(tmp_path, model, rules):
    policies = [{"use": f"{rules}:Blocks", "hook_timeout": 0.1, "on_error": "skip"}]
    with Proxy(tmp_path, model.url, policies=policies) as proxy:
        assert Agent(proxy.base_url()).hear("Go.").call().text == "Hello."
        assert "HookTimeout" in proxy.log


@pytest.mark.slow
def test_an_async_hook_that_blocks_the_process_is_interrupted(tmp_path, model, rules):
    entry = {"use": f"{rules}:BlocksInAsync", "hook_timeout": 0.1, "on_error": "skip"}
    policies = [{**entry, "name": after[-5:], "after": after} for after in ("nothing", "an await", "a question")]
    with Proxy(tmp_path, model.url, policies=policies) as proxy:
        assert Agent(proxy.base_url()).hear("Go.").call().text == "Hello."
        assert proxy.metric("policy_errors_total") == 3


def test_an_async_hook_that_returns_late_has_failed(host, rules):
    proxy = host(policies=[{"use": f"{rules}:BlocksInAsync", "after": "nothing", "seconds": 0.1, "hook_timeout": 0.05}])
    with pytest.raises(ERRORS, match=r"took over 0\.05 s in before_call"):
        Agent(proxy.base_url()).hear("Go.").call()
