"""How each coding agent is started without a terminal, and the tools through which the model acts in it."""

import json
from dataclasses import dataclass, field

from tests.agents.environments import programs
from tests.agents.sandbox import TASK
from tests.support.model import Turn

ERRAND = "Run an errand for the forecaster."


@dataclass
class Codex:
    model: str | None = None  # Its own default acts by writing JavaScript; a model that it doesn't know gets a shell.
    variables = {"CODEX_API_KEY": "dummy-key"}

    def command(self, url=None):
        settings = ["analytics.enabled=false", "check_for_update_on_startup=false"]
        settings += ["features.plugins=false", "features.apps=false"]
        settings += [f'openai_base_url="{url}"'] if url else []
        flags = [word for setting in settings for word in ("--config", setting)]
        flags += ["--model", self.model] if self.model else []
        return [programs("codex") / "codex", "exec", "--skip-git-repo-check", *flags, TASK]

    def shell(self, command):
        if self.model:
            return Turn(calls=[("exec_command", {"cmd": command})])
        return Turn(calls=[("exec", f"text(await tools.exec_command({json.dumps({'cmd': command})}))")])

    def delegate(self):
        spawn = ("spawn_agent", {"task_name": "errand", "message": ERRAND, "fork_turns": "none"})
        return [Turn(calls=[spawn]), Turn(calls=[("wait_agent", {})])]

    def is_sub_agent(self, request):
        return "x-codex-parent-thread-id" in request.headers


@dataclass
class OpenCode:
    model: str = "compatible/gpt-4o-mini"
    variables: dict = field(default_factory=dict)

    def __post_init__(self):
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": "{env:OPENAI_BASE_URL}", "apiKey": "{env:OPENAI_API_KEY}"},
            "models": {"gpt-4o-mini": {"limit": {"context": 128_000, "output": 16_384}}},
        }
        config = {"share": "disabled", "provider": {"compatible": provider}}
        self.variables["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)

    def command(self, url=None):
        # Without --title it asks the model for one, beside the first turn, and the order of calls is left to chance.
        return [programs("opencode") / "opencode", "run", "--pure", "--title", "Test", "--model", self.model, TASK]

    def shell(self, command):
        return Turn(calls=[("bash", {"command": command})])

    def delegate(self):
        return [Turn(calls=[("task", {"description": "Errand", "prompt": ERRAND, "subagent_type": "general"})])]

    def is_sub_agent(self, request):
        return "x-parent-session-id" in request.headers


class ClaudeCode:
    variables = {}

    def command(self, url=None):
        return [programs("claude-code") / "claude", "--print", TASK]

    def shell(self, command):
        return Turn(calls=[("Bash", {"command": command})])

    def delegate(self):
        return [Turn(calls=[("Agent", {"description": "Errand", "prompt": ERRAND, "run_in_background": False})])]

    def is_sub_agent(self, request):
        return "x-claude-code-agent-id" in request.headers
