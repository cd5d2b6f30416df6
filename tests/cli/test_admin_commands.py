"""`sessions`, `budgets`, `check` and `policies`."""

import json
import shlex
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.agent import Agent
from tests.support.model import Turn
from tests.support.proxy import ADMIN_TOKEN, Proxy, wait_until

POLICIES = [
    {"use": "rewrite", "target": "task", "append": "Be brief."},
    {"use": "budget", "calls": 2},
    {"use": "budget", "name": "monthly", "scope": "global", "window": "1mo", "usd": 5},
]


@pytest.fixture(params=["--config", "--store", "--url"])
def night(request, host, model, cli):
    """A proxy that has seen two sessions, and a way to run commands on its records."""
    model.script = lambda request: Turn(calls=[("search", {"page": request.number})], input=1_000, output=100)
    proxy = host(policies=POLICIES)
    Agent(proxy.base_url("night")).hear("Find it.").run()
    Agent(proxy.base_url("day")).hear("Find it.").call()
    where = {"--config": proxy.config, "--store": proxy.settings["store"], "--url": proxy.url}[request.param]
    environment = {"CHECKREIN_ADMIN_TOKEN": ADMIN_TOKEN}
    return proxy, lambda *words, **options: cli(*words, request.param, where, env=environment, **options)


def test_list_and_its_filters(night):
    _, run = night

    def listed(*filters):
        return [session["id"] for session in json.loads(run("sessions", "list", "--json", *filters).stdout)["sessions"]]

    assert listed() == listed("--since", "1h") == listed("--policy", "rewrite") == ["day", "night"]
    assert listed("--state", "stopped") == listed("--policy", "budget") == ["night"]
    assert listed("--key", "ci") == listed("--since", "2999-01-01") == []
    assert run("sessions", "list").stdout.splitlines()[2].split()[2:] == [
        "2",
        "2,200",
        "$0.007",
        "stopped",
        "call_budget_exceeded",
    ]


def test_show_tells_the_spend_the_edits_and_the_stop(night):
    _, run = night
    told = run("sessions", "show", "night").stdout
    for line in (
        "rewrite rewrote 1 message",
        "call 2  gpt-4o: 1,000 in, 100 out, $0.0035; 2,200 so far",
        "by budget, call_budget_exceeded: the call budget is used up (2 of 2 calls used)",
    ):
        assert line in told
    assert run("sessions", "show", "nobody", status=1).stderr.startswith('There is no session "nobody".')


def test_stop_and_resume_reach_a_running_proxy(night):
    proxy, run = night
    run("sessions", "stop", "day")
    assert "operator" in Agent(proxy.base_url("day")).hear("More.").call().text
    assert run("sessions", "resume", "night", "--calls", 1).stderr == ""
    assert "no `usd` limit of its own" in run("sessions", "resume", "day", "--usd", 1, status=1).stderr
    assert proxy.session("day")["state"] == "stopped"
    assert Agent(proxy.base_url("night")).hear("More.").call().calls


def test_the_list_tells_running_from_failing_sessions_and_filters_by_status_and_whole_tag(night, model):
    proxy, run = night
    model.script = Turn(status=401)
    for name in ("shop", "shopping"):
        request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi."}]}
        tags = {"x-checkrein-tags": f"project={name}"}
        proxy.http.post(f"{proxy.base_url(name)}/chat/completions", json=request, headers=tags)

    def listed(*filters):
        return {row[0]: row[5:] for row in map(str.split, run("sessions", "list", *filters).stdout.splitlines()[1:])}

    assert listed("--status", "running") == {"day": ["running"]}
    (only,) = listed("--tag", "project=shop").items()
    assert only[0] == "shop" and only[1][0] == "failing" and "401" in only[1][1]
    assert list(listed("--tag", "project=")) == ["day", "night"]
    for filters in (["--since", "yesterday"], ["--since", "99999999999d"], ["--since", "0001-01-01"], ["--team", ""]):
        assert len(listed(*filters)) == 4, filters
    assert "project=shop" in run("sessions", "list", "--tag", "shop", status=1).stderr


@pytest.mark.parametrize(
    "words",
    [
        "sessions list --since 7",
        "sessions list --since 1.5",
        "sessions export --since 2025",
        "sessions resume night --duration 30",
        "keys add ana --expires 1.5",
    ],
)
def test_a_time_with_no_unit_is_refused(cli, words):
    assert f'"{words.split()[-1]}" has no unit' in cli(*words.split(), status=2).stderr


def test_a_number_is_no_time_in_the_api_either_unless_it_is_a_date(host):
    proxy = host()
    Agent(proxy.base_url("day")).hear("Find it.").call()
    for path in ("/sessions?since=7", "/overview?until=7"):
        with pytest.raises(AssertionError, match="has no unit"):
            proxy.admin(path)
    assert [len(proxy.admin(f"/sessions?since={day}")["sessions"]) for day in (20200101, 29990101)] == [1, 0]


def test_part_of_an_id_gets_a_suggestion_and_an_empty_one_reaches_no_other_route(night):
    _, run = night
    assert "Did you mean night?" in run("sessions", "show", "IGH", status=1).stderr
    for name in ("", ".."):
        assert f'"{name}".' in run("sessions", "show", name, status=1).stderr


@pytest.fixture(params=["--store", "--url"])
def limited(request, host, model, cli):
    """Starts a proxy whose session `night` has made one call of $0.0035, and whose next does not fit."""

    def start(scope, **settings):
        model.script = lambda request: Turn(calls=[("search", {"page": request.number})], input=1_000, output=100)
        roomy = {"use": "budget", "usd": 50, "scope": "global" if scope == "session" else "session"}
        proxy = host(policies=[roomy, {"use": "budget", "usd": 0.0036, "scope": scope}], **settings)
        agent = Agent(proxy.base_url("night")).hear("Find it.")
        agent.call()
        where = request.param, proxy.url if request.param == "--url" else proxy.settings["store"]
        environment = {"CHECKREIN_ADMIN_TOKEN": ADMIN_TOKEN}
        return proxy, lambda *words, **options: cli(*words, *where, env=environment, **options)

    return start


def next_call(proxy):
    return Agent(proxy.base_url("night")).hear("Find another.").call()


RAISES = {
    "session": "checkrein sessions resume night --usd 0.0036",
    "global": "checkrein budgets grant all --policy 'budget#2' --scope global --usd 0.0036",
}


@pytest.mark.parametrize("scope", RAISES)
def test_a_resume_that_leaves_a_session_blocked_says_so_with_the_command_that_helps(limited, scope):
    proxy, run = limited(scope)
    assert not next_call(proxy).calls
    said, command = run("sessions", "resume", "night").stdout.splitlines()
    assert "still blocked" in said and "$0.0035 of $0.0036 used" in said and command == RAISES[scope]
    assert proxy.session("night")["state"] == "stopped"
    run(*shlex.split(command)[1:])
    assert "may go on" in run("sessions", "resume", "night").stdout
    assert next_call(proxy).calls


@pytest.mark.slow
@pytest.mark.parametrize("scope", RAISES)
def test_a_call_that_waits_for_budget_is_shown_with_a_grant_and_cannot_just_be_approved(limited, scope):
    proxy, run = limited(scope, stop={"wait": "20s"})
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(next_call, proxy)
        wait_until(lambda: proxy.session("night")["state"] == "paused")
        assert f"To let it go on: {RAISES[scope]}\n" in run("sessions", "show", "night").stdout
        assert RAISES[scope] in run("sessions", "approve", "night", status=1).stderr
        assert "blocked" not in run(*shlex.split(RAISES[scope])[1:]).stdout
        assert reply.result().calls


def test_a_grant_is_told_in_its_units(host, cli):
    proxy = host(policies=[{"use": "budget", "usd": 1, "calls": 5, "duration": "8h"}])
    Agent(proxy.base_url("s")).hear("Hi.").call()
    proxy.admin("/sessions/s/resume", {"usd": 2.5, "calls": 1, "duration": "2h"})
    assert "who granted $2.50, 1 call, 2h\n" in cli("sessions", "show", "s", "--config", proxy.config).stdout


def test_budgets_are_listed_and_granted(night):
    _, run = night
    run("budgets", "grant", "--usd", 2.5)
    (budget,) = json.loads(run("budgets", "list", "--json").stdout)["budgets"]
    assert (budget["policy"], budget["used"], budget["limit"]) == ("monthly", pytest.approx(3 * 0.0035), 7.5)
    assert budget["resets"] in run("budgets", "list").stdout
    assert "There are: all (usd)." in run("budgets", "grant", "--tokens", 5, status=1).stderr
    assert "only one of" in run("budgets", "grant", "--key", "a", "--team", "b", "--usd", 1, status=2).stderr


def test_a_models_name_cannot_act_on_the_terminal(host, cli):
    proxy = host()
    Agent(proxy.base_url("s"), model="m\x1b[2J\nforged").hear("Hi.").call()
    assert r"m\x1b[2J\nforged" in cli("sessions", "show", "s", "--config", proxy.config, color=True).stdout


def test_the_records_can_be_read_without_the_proxys_secrets(host, cli, tmp_path):
    proxy = host(policies=POLICIES)
    Agent(proxy.base_url("s")).hear("Hi.").call()
    secret = {
        "upstreams": [{"url": "http://127.0.0.1:1/v1", "api_key": "${UNSET_KEY}"}],
        "keys": [{"name": "a", "key": "${UNSET_A}"}, {"name": "b", "key": "${file:absent}"}],
        "admin": {"token": "${UNSET_TOKEN}"},
    }
    (tmp_path / "checkrein.yaml").write_text(json.dumps(proxy.settings | secret))
    assert json.loads(cli("sessions", "show", "s", "--json").stdout)["calls"] == 1
    assert "monthly" in cli("budgets", "list").stdout
    assert "UNSET_KEY is not set" in cli("check", status=2).stderr


@pytest.mark.slow
def test_a_call_whose_proxy_died_is_charged_when_the_records_are_read(model, cli, tmp_path):
    model.script = Turn("Hi.", gate=threading.Event())
    with Proxy(tmp_path / "proxy", model.url, lease=0.5) as proxy:
        request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi."}], "stream": True}
        with proxy.http.stream("POST", proxy.base_url("s") + "/chat/completions", json=request):
            proxy.kill()
    model.script.gate.set()
    time.sleep(0.6)
    session = json.loads(cli("sessions", "show", "s", "--json", "--config", proxy.config).stdout)
    assert (session["calls"], session["estimated_calls"], session["reserved"]["tokens"]) == (1, 1, 0)
    assert session["events"][-1]["result"] == "lost"


def test_a_missing_store_is_not_made(cli, tmp_path):
    assert "There is no store" in cli("sessions", "list", status=2).stderr and not (tmp_path / "state").exists()


def test_check_shows_a_models_way_and_no_key(cli, tmp_path):
    (tmp_path / "checkrein.yaml").write_text(
        "aliases: {fast: gpt-4o}\n"
        "upstreams: [{name: local, url: 'http://127.0.0.1:1/v1', apis: [chat], api_key: SECRET}]"
    )
    shown = cli("check", "--model", "fast").stdout
    for line in (
        "alias of gpt-4o",
        "local: http://127.0.0.1:1/v1, with the key that the proxy holds",
        "input $2.5, output $10",
    ):
        assert line in shown
    assert "messages   no upstream" in shown and "No budget is set" in shown and "SECRET" not in shown


def test_check_exits_2_on_a_mistake(cli, tmp_path):
    (tmp_path / "wrong.yaml").write_text("lissen: 1")
    assert (
        cli("check", "wrong.yaml", status=2).stderr == 'wrong.yaml: unknown setting "lissen". Did you mean "listen"?\n'
    )


def test_policies_lists_settings_with_their_defaults(cli):
    shown = cli("policies").stdout
    assert (
        "max_wait (duration; default 1m)" in shown and "scope (session | key | team | global; default session)" in shown
    )
