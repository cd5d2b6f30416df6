"""Where an agent runs: a scratch home and folder, dummy keys, no telemetry, and no way off loopback."""

import json
import os
import socketserver
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

from tests.agents.environments import programs

DRIVERS = Path(__file__).parent / "drivers"
TASK = "Report the weather in every city."
QUIET = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "HAYSTACK_TELEMETRY_ENABLED": "False",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "CLINE_TELEMETRY_DISABLED": "1",
    "CLINE_NO_AUTO_UPDATE": "1",
    "QWEN_CODE_DISABLE_PRECONNECT": "1",
    "QWEN_USAGE_STATISTICS_ENABLED": "false",
    "AIDER_ANALYTICS": "false",
    "AIDER_CHECK_UPDATE": "false",
    # Cloud libraries would ask the machine's metadata service for credentials.
    "AWS_EC2_METADATA_DISABLED": "true",
    "METADATA_SERVER_DETECTION": "none",
    "NO_GCE_CHECK": "true",
    "npm_config_offline": "true",  # OpenCode installs its plugin library at every first start
}


@dataclass
class Report:
    answers: list  # what the framework returned, for each thing that the person said
    lookups: list  # the cities that its tool was called for
    error: str | None  # the traceback, if it raised
    status: int | None  # that exception's HTTP status
    process: subprocess.CompletedProcess


class _Refuse(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.attempts.append(self.rfile.readline().decode(errors="replace").strip())
        self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")


class Sandbox:
    """Its HTTP proxy, which agents are told to use for all but loopback, refuses everything and lists `attempts`."""

    def __init__(self, root):
        self.home, self.folder = root / "home", root / "project"
        self.home.mkdir()
        self.folder.mkdir()
        self.attempts = []

    def __enter__(self):
        self._fence = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Refuse)
        self._fence.attempts, self._fence.daemon_threads = self.attempts, True
        threading.Thread(target=self._fence.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._fence.shutdown()
        self._fence.server_close()

    def write_settings(self, name, settings):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(json.dumps(settings))

    def run(self, *command, **variables):
        fence = f"http://127.0.0.1:{self._fence.server_address[1]}"
        proxies = {"http_proxy": fence, "https_proxy": fence, "no_proxy": "127.0.0.1,localhost"}
        # Built from nothing, so that no real key or setting of whoever runs the tests reaches an agent.
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "OPENAI_API_KEY": "dummy-key",
            "ANTHROPIC_API_KEY": "dummy-key",
            "GEMINI_API_KEY": "dummy-key",
            **QUIET,
            **proxies,
            **{name.upper(): value for name, value in proxies.items()},
            **variables,
        }
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 240}
        return subprocess.run(command, env=environment, cwd=self.folder, **options)

    def drive(self, framework, mode, url, *, stream=False, say=(TASK,), failures=0, under=(), **variables):
        """Run a framework's driver, whose tool fails its first `failures` times; `under` is a wrapping command."""
        report = self.home / "report.json"
        asked = {"url": url, "mode": mode, "stream": stream, "say": say, "failures": failures, "report": str(report)}
        driver = DRIVERS / f"run_{framework.replace('-', '_')}.py"
        done = self.run(*under, programs(framework) / "python", driver, json.dumps(asked), **variables)
        assert report.exists(), done.stdout + done.stderr
        return Report(**json.loads(report.read_text()), process=done)
