"""The receipt of `checkrein run`."""

import json
import subprocess

import pytest

from tests.cli.test_run import agent
from tests.support.proxy import CHECKREIN, clean_environment


@pytest.mark.slow
def test_a_run_that_is_ended_during_a_pause_no_longer_waits(tmp_path, model, cli):
    (tmp_path / "checkrein.yaml").write_text("{stop: {wait: 1m}, policies: [{use: budget, calls: 1}]}")
    twice = agent("OPENAI_BASE_URL", "OPENAI_BASE_URL")
    command = [*CHECKREIN, "run", "--upstream", model.url, "--session", "night", *twice]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, env=clean_environment(tmp_path), text=True, **pipes) as run:
        assert any("paused" in line for line in run.stderr)
        run.terminate()
        receipt = run.stderr.read().partition("checkrein receipt")[2]

    assert run.returncode == 128 + 15
    assert "call_budget_exceeded: ended by a shutdown" in receipt
    assert "To go on, run again with --session night and a higher budget." in receipt
    assert "waiting" not in receipt and "approve" not in receipt
    (session,) = json.loads(cli("sessions", "list", "--json").stdout)["sessions"]
    assert (session["status"], session["pauses"]) == ("ended", [])
