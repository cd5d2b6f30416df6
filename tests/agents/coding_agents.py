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


NO_CALLS_HOME = {"general": {"enableAutoUpdate": False}, "privacy": {"usageStatisticsEnabled": False}}


class GeminiCli:
    variables = {"GEMINI_CLI_TRUST_WORKSPACE": "true"}

    def set_up(self, sandbox, url):
        general = {"enableAutoUpdate": False, "enableAutoUpdateNotification": False}
        auth = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
        sandbox.write_settings(".gemini/settings.json", {**NO_CALLS_HOME, "general": general, **auth})

    def command(self, url=None):
        return [programs("gemini-cli") / "gemini", "--yolo", "--model", "gemini-2.5-pro", "--prompt", TASK]

    def shell(self, command):
        return Turn(calls=[("run_shell_command", {"command": command})])


class QwenCode(GeminiCli):
    variables = {"OPENAI_MODEL": "gpt-4o-mini"}

    def set_up(self, sandbox, url):
        sandbox.write_settings(".qwen/settings.json", NO_CALLS_HOME)

    def command(self, url=None):
        return [programs("qwen-code") / "qwen", "--yolo", "--auth-type", "openai", TASK]


class Cline:
    # No daemon that would outlive the test, and no download of feature flags.
    variables = {"CLINE_SESSION_BACKEND_MODE": "local", "E2E_TEST": "true"}

    def set_up(self, sandbox, url):
        provider = ["-p", "openai-compatible", "-k", "dummy-key", "-m", "gpt-4o-mini", "-b", url]
        done = sandbox.run(programs("cline") / "cline", "auth", *provider, **self.variables)
        assert done.returncode == 0, done.stdout + done.stderr

    def command(self, url=None):
        return [programs("cline") / "cline", "--yolo", TASK]

    def shell(self, command):
        return Turn(calls=[("run_commands", {"commands": [command]})])


class Aider:
    """It has no tools. It edits a file, commits it, runs the tests, and asks again while they fail."""

    variables = {}

    def set_up(self, sandbox, url):
        (sandbox.folder / "weather.txt").write_text("unknown\n")
        sandbox.run("git", "init")
        for words in (["config", "user.name", "Test"], ["config", "user.email", "test@example.org"], ["add", "."]):
            sandbox.run("git", *words)
        sandbox.run("git", "commit", "--message", "Begin")
        # With these it doesn't download a list of models.
        limits = {"max_input_tokens": 128_000, "max_output_tokens": 16_384, "litellm_provider": "openai"}
        sandbox.write_settings(".aider.model.metadata.json", dict.fromkeys(("gpt-4o", "gpt-4o-mini"), limits))

    def command(self, url=None):
        quiet = ["--yes-always", "--no-pretty", "--no-show-release-notes", "--no-gitignore", "--map-tokens", "0"]
        tests = ["--auto-test", "--test-cmd", "cat weather.txt; false"]
        return [programs("aider") / "aider", "--model", "gpt-4o", *quiet, *tests, "--message", TASK, "weather.txt"]

    def edit(self, line):
        return Turn(f"weather.txt\n```\n<<<<<<< SEARCH\n=======\n{line}\n>>>>>>> REPLACE\n```")
