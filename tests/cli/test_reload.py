"""What is configured is in force: flags and their variables, and keys after a reload."""

import signal

import pytest

from tests.support.proxy import Proxy, wait_until


@pytest.mark.parametrize(
    "name", ["BUDGET_USD", "BUDGET_TOKENS", "DAILY_USD", "CONFIG", "POLICIES", "UPSTREAM", "STORE"]
)
def test_an_empty_variable_is_refused(cli, name):
    assert f"CHECKREIN_{name} is set, but empty" in cli("check", env={f"CHECKREIN_{name}": ""}, status=2).output


def test_an_empty_flag_is_refused_and_a_given_one_wins_over_an_empty_variable(cli):
    assert "--upstream: is empty" in cli("check", "--upstream", "", status=2).output
    assert "budget (usd=1)" in cli("check", "--budget-usd", 1, env={"CHECKREIN_BUDGET_USD": ""}).output
    assert "daily (scope=global, window=1d, usd=5)" in cli("check", env={"CHECKREIN_DAILY_USD": "5"}).output


def test_a_reload_revokes_a_key_whatever_else_it_does(tmp_path, model):
    names = ["a", "b", "c", "d"]
    keys = [{"name": name, "key": f"key-{name}", "team": f"team-{name}"} for name in names]
    budget = {"use": "budget", "scope": "team", "teams": ["team-a"], "usd": 1}
    with Proxy(tmp_path, upstreams=[{"url": model.url, "api_key": "sk"}], keys=keys, policies=[budget]) as proxy:

        def reload(event, **change):
            before = proxy.log.count(event)
            proxy.settings |= change
            proxy.write_config()
            proxy.process.send_signal(signal.SIGHUP)
            wait_until(lambda: proxy.log.count(event) > before)
            return [status(name) for name in names]

        def status(name):
            body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi."}]}
            headers = {"Authorization": f"Bearer key-{name}"}
            return proxy.http.post(f"{proxy.base_url()}/chat/completions", json=body, headers=headers).status_code

        assert reload("reloaded", keys=keys[1:]) == [401, 200, 200, 200]  # The last key of a team with a budget.
        assert reload("reload_refused", keys=keys[2:], policies=["misspelt"]) == [401, 401, 200, 200]
        assert "the removed keys are revoked: b." in proxy.log
        unreadable = {"name": "d", "key": "${NOT_SET_ANYWHERE}"}
        assert reload("reload_refused", keys=[unreadable], policies=[budget]) == [401, 401, 401, 200]
        assert reload("reloaded", keys=[]) == [401, 401, 401, 401]  # The last key of all.
        assert reload("reloaded", keys=keys) == [200, 200, 200, 200]
