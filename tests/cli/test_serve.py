"""`serve` and `run`, as real processes."""

import json
import os
import pty
import signal
import socket
import stat
import subprocess
import sys
import threading

import pytest

from checkrein.cli.child import connected_command
from tests.support.agent import Agent
from tests.support.model import Turn
from tests.support.proxy import CHECKREIN, Proxy, checkrein, clean_environment, wait_until

AGENT = """
import json, os, sys, urllib.request
for number in range(int(sys.argv[1])):
    body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": f"Task {number}."}]}).encode()
    reply = json.load(urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body))
    print(reply["choices"][0]["message"]["content"])
json.dump(dict(os.environ), open("environment.json", "w"))
sys.exit(7)
"""


def test_serve_needs_no_file_and_keeps_its_state_private(tmp_path, model):
    variables = {"CHECKREIN_LISTEN": "127.0.0.1:0", "CHECKREIN_UPSTREAM": model.url}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*CHECKREIN, "serve"], cwd=tmp_path, env=clean_environment(tmp_path, **variables), **options
    ) as process:
        try:
            assert Agent(process.stdout.readline().split()[-1]).hear("Hi.").call().text == "Hello."
        finally:
            process.terminate()
        _, log = process.communicate()
    assert process.returncode == 0 and "No budget is set" in log and "session_totals" in log
    assert [stat.S_IMODE((tmp_path / "state" / name).stat().st_mode) for name in ("admin-token", "state.db")] == [
        0o600
    ] * 2


def test_a_port_in_use_or_a_bad_store_is_one_line(cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        said = checkrein(tmp_path, "serve", "--listen", address, "--upstream", "http://127.0.0.1:1/v1")
    assert (said.returncode, said.stderr) == (
        2,
        f"Can't listen on {address}: the port is in use. Choose another address with --listen.\n",
    )
    (tmp_path / "file").touch()
    said = checkrein(
        tmp_path,
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--upstream",
        "http://127.0.0.1:1/v1",
        "--store",
        "sqlite:file/state.db",
    )
    assert (said.returncode, said.stderr.count("\n")) == (2, 1) and "--store" in said.stderr


def test_sighup_reloads_and_keeps_the_old_configuration_if_the_new_is_wrong(tmp_path, model):
    with Proxy(tmp_path, model.url, log={"format": "json"}) as proxy:
        for change, event, count in [
            ({"policies": [{"use": "budget", "calls": 0}]}, "reloaded", 1),
            ({"policies": [{"use": "budget", "cals": 9}]}, "reload_refused", 1),
            ({"policies": [], "store": "memory"}, "reload_refused", 2),
        ]:
            proxy.settings |= change
            proxy.write_config()
            proxy.process.send_signal(signal.SIGHUP)
            wait_until(lambda: proxy.log.count(f'"{event}"') == count)  # noqa: B023
            assert "Stopped" in Agent(proxy.base_url('a "b"')).hear(f"Hi, {change}.").call().text
    stops = [line for line in map(json.loads, proxy.log.splitlines()) if line["event"] == "run_stopped"]
    assert [(stop["level"], stop["session"]) for stop in stops] == [("warning", 'a "b"')] * 3


def test_run_is_one_session_with_a_receipt_and_exits_3_on_a_stop(tmp_path, model):
    model.script = Turn("Hi.", input=12, output=28)
    ran = checkrein(
        tmp_path, "run", "--budget-tokens", 80, "--", sys.executable, "-c", AGENT, 3, env={"OPENAI_BASE_URL": model.url}
    )
    assert ran.returncode == 3 and [line[:7] for line in ran.stdout.splitlines()] == ["Hi.", "Hi.", "Stopped"]
    assert "80 of 80 (24 in; 56 out)" in ran.stderr and "token_budget_exceeded" in ran.stderr
    assert len(json.loads(checkrein(tmp_path, "sessions", "list", "--json").stdout)["sessions"]) == 1


def test_run_keeps_keys_from_the_command_and_passes_its_status(tmp_path, model):
    (tmp_path / "checkrein.yaml").write_text(f"upstreams: [{{url: '{model.url}', api_key: '${{OPENAI_API_KEY}}'}}]")
    secrets = {
        "OPENAI_API_KEY": "sk-SECRET-1234",
        "COPY": "Bearer sk-SECRET-1234",
        "CHECKREIN_ADMIN_TOKEN": "SECRET-admin",
    }
    ran = checkrein(tmp_path, "run", "--", sys.executable, "-c", AGENT, 1, env=secrets)
    seen = json.loads((tmp_path / "environment.json").read_text())
    assert ran.returncode == 7 and model.calls[0].headers["Authorization"] == "Bearer sk-SECRET-1234"
    assert "SECRET" not in str(seen) and seen["OPENAI_API_KEY"]
    assert seen["OPENAI_BASE_URL"] == seen["OPENAI_API_BASE"] == seen["ANTHROPIC_BASE_URL"] + "/v1"


@pytest.mark.parametrize(
    ("path", "flags", "said"),
    [("", [], "has its /v1"), ("/v1", ["--config", "keyed.yaml"], "one of its own `keys`")],
)
def test_run_says_why_requests_failed(tmp_path, model, path, flags, said):
    upstream = {"url": model.url.removesuffix("/v1") + path, "api_key": "sk-provider"}
    keyed = {"upstreams": [upstream], "keys": [{"name": "ci", "key": "caller"}]}
    (tmp_path / "keyed.yaml").write_text(json.dumps(keyed))
    ran = checkrein(
        tmp_path, "run", *flags, "--", sys.executable, "-c", AGENT, 1, env={"OPENAI_BASE_URL": upstream["url"]}
    )
    assert "checkrein: 1 request failed." in ran.stderr and said in ran.stderr


def test_a_call_that_the_command_left_in_flight_is_on_the_receipt(tmp_path, model):
    model.script = Turn("One sheep, two sheep.", gate=threading.Event())
    leaver = """
import json, os, urllib.request
body = json.dumps({"model": "gpt-4o", "stream": True, "messages": [{"role": "user", "content": "Count."}]}).encode()
urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body).readline()
"""
    ran = checkrein(tmp_path, "run", "--upstream", model.url, "--", sys.executable, "-c", leaver)
    model.script.gate.set()
    assert ran.returncode == 0 and "estimated for 1 call" in ran.stderr


def test_run_says_when_there_is_no_such_command(tmp_path, model):
    ran = checkrein(tmp_path, "run", "--upstream", model.url, "--", "no-such-command")
    assert ran.returncode == 127 and "can't run no-such-command" in ran.stderr


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_run_passes_signals_and_the_terminal_and_warns_if_no_call_came(tmp_path, model, name):
    child = "import sys, time, signal; signal.signal(signal.SIGINT, signal.SIG_DFL)"
    child += "; print(sys.stdin.isatty(), flush=True); time.sleep(60)"
    ours, theirs = pty.openpty()
    command = [*CHECKREIN, "run", "--upstream", model.url, "--", sys.executable, "-c", child]
    options = {
        "stdin": theirs,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
        "start_new_session": True,
    }
    with subprocess.Popen(command, cwd=tmp_path, env=clean_environment(tmp_path), **options) as process:
        assert process.stdout.readline() == "True\n"
        process.send_signal(getattr(signal, name))
        assert "WARNING: no call reached checkrein" in process.communicate()[1]
    os.close(ours)
    os.close(theirs)
    assert process.returncode == 128 + getattr(signal, name)


def test_only_codex_gets_codex_flags():
    environment = {"OPENAI_BASE_URL": "http://127.0.0.1:1/v1", "OPENAI_API_KEY": "x"}
    for other in (["grep", "codex", "notes"], ["timeout", "1h", "aider", "--model", "claude"]):
        with connected_command(other, environment) as connected:
            assert connected == other
    with connected_command(["npx", "-y", "@openai/codex@1", "exec", "Go."], environment) as connected:
        assert 'model_providers.checkrein.base_url="http://127.0.0.1:1/v1"' in connected and connected[-1] == "Go."
