"""The package works outside its checkout."""

import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.agent import Agent
from tests.support.proxy import clean_environment

ROOT = Path(__file__).resolve().parents[1]
UV = Path(sys.executable).with_name("uv")


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_demo_and_serve_work_when_installed(tmp_path, model, source):
    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    environment = clean_environment(tmp_path)
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(UV, "build", "--quiet", "--out-dir", "dist", ROOT)
        (package,) = tmp_path.glob("dist/*.whl")
    run(UV, "venv", "--quiet", "--python", sys.executable, "venv")
    run(UV, "pip", "install", "--quiet", "--python", "venv", "--constraint", ROOT / "requirements.lock", package)
    program = tmp_path / "venv" / "bin" / "checkrein"
    assert "the token budget is used up" in run(program, "demo")
    command = [program, "serve", "--listen", "127.0.0.1:0", "--upstream", model.url]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert Agent(url).hear("Hi.").call().text == "Hello."
            assert "<script" in httpx.get(url.replace("/v1", "/ui"), trust_env=False).text
        finally:
            process.terminate()
