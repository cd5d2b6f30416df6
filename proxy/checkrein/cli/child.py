"""The command that `checkrein run` starts: what points it at the proxy, and what is kept from it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath

from checkrein.config.settings import Settings, UpstreamSettings

PLACEHOLDER_KEY = "held-by-checkrein"

_CREDENTIALS = {"OPENAI_API_KEY": ("chat", "responses"), "ANTHROPIC_API_KEY": ("messages",)}
_SECRET_ARGUMENT = re.compile("key|secret|token|credential|password|authorization", re.IGNORECASE)
# Where LiteLLM looks for a provider's credentials, beside <PROVIDER>_API_KEY, if its arguments hold none.
_AMBIENT = {
    "bedrock": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"),
    "vertex_ai": ("GOOGLE_APPLICATION_CREDENTIALS", "VERTEXAI_CREDENTIALS"),
    "gemini": ("GOOGLE_API_KEY",),
    "azure": ("AZURE_OPENAI_API_KEY", "AZURE_AD_TOKEN"),
}
_CODEX = re.compile(r"codex(@[\w.-]+|\.js|\.exe|\.cmd)?")
_LAUNCHERS = ("npx", "bunx", "pnpx", "pnpm", "node", "env", "timeout", "nice", "nohup")


def inherited_upstreams(environment: Mapping[str, str]) -> list[dict[str, object]]:
    """The upstreams that the command would have used by itself."""
    openai = next((name for name in ("OPENAI_BASE_URL", "OPENAI_API_BASE") if environment.get(name)), None)
    anthropic = environment.get("ANTHROPIC_BASE_URL", "").rstrip("/").removesuffix("/v1")
    return [
        {
            "name": f"${openai}" if openai else "openai",
            "url": environment[openai] if openai else "https://api.openai.com/v1",
            "apis": ["chat", "responses"],
        },
        {
            "name": "$ANTHROPIC_BASE_URL" if anthropic else "anthropic",
            "url": f"{anthropic or 'https://api.anthropic.com'}/v1",
            "apis": ["messages"],
        },
    ]


def _secret_arguments(arguments: Mapping[str, object]) -> Iterator[str]:
    for name, value in arguments.items():
        if isinstance(value, dict):
            yield from _secret_arguments(value)
        elif isinstance(value, str) and value and _SECRET_ARGUMENT.search(name):
            yield value.removeprefix("Bearer ")


def _ambient_variables(upstream: UpstreamSettings) -> Iterator[str]:
    if upstream.litellm is None or upstream.api_key or any(_secret_arguments(upstream.litellm)):
        return
    named = [str(upstream.litellm.get(name, "")) for name in ("custom_llm_provider", "model")]
    for provider in {name.partition("/")[0] for name in (*upstream.models, *named)}:
        yield from (f"{provider.upper()}_API_KEY", *_AMBIENT.get(provider, ()))


def child_environment(environment: Mapping[str, str], settings: Settings, url: str) -> dict[str, str]:
    secrets = [settings.admin.token, settings.store if "@" in (settings.store or "") else None]
    hidden = {"CHECKREIN_ADMIN_TOKEN"}
    for upstream in settings.upstreams:
        secrets += [upstream.api_key, *_secret_arguments(upstream.litellm or {})]
        secrets.append(upstream.url if upstream.holds_key and "@" in (upstream.url or "") else None)
        hidden.update(_ambient_variables(upstream))

    def is_withheld(name: str, value: str) -> bool:
        # Of the callers' keys, it keeps only the one that it was given to call with.
        callers = [] if name in (*_CREDENTIALS, "ANTHROPIC_AUTH_TOKEN") else [key.key for key in settings.keys]
        found = (
            secret in value if len(secret) >= 8 else secret == value.strip()
            for secret in (*secrets, *callers)
            if secret
        )
        return name in hidden or any(found)

    child = {name: value for name, value in environment.items() if not is_withheld(name, value)}
    for name, apis in _CREDENTIALS.items():
        if any(upstream.holds_key and set(apis) & set(upstream.apis) for upstream in settings.upstreams):
            child.setdefault(name, PLACEHOLDER_KEY)  # The official clients won't start without one.
    if any(name.lower() in ("http_proxy", "all_proxy") for name in child):
        direct = ",".join(filter(None, (child.get("no_proxy") or child.get("NO_PROXY"), "127.0.0.1")))
        child.update(NO_PROXY=direct, no_proxy=direct)
    return {**child, "OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_BASE": f"{url}/v1", "ANTHROPIC_BASE_URL": url}


def connected_command(command: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """Codex ignores the variables, but takes settings on its command line, so the user's files stay as they are."""
    searched = command[:5] if PurePath(command[0]).name in _LAUNCHERS else command[:1]
    at = next((at for at, word in enumerate(searched) if _CODEX.fullmatch(PurePath(word).name)), None)
    if at is None:
        return list(command)
    key = next((name for name in ("CODEX_API_KEY", "OPENAI_API_KEY") if environment.get(name)), None)
    provider = {"name": "checkrein", "base_url": environment["OPENAI_BASE_URL"], "wire_api": "responses"}
    values = {**provider, "env_key": key} if key else {**provider, "requires_openai_auth": True}
    settings = ['model_provider="checkrein"']
    settings += [f"model_providers.checkrein.{name}={json.dumps(value)}" for name, value in values.items()]
    flags = [word for setting in settings for word in ("-c", setting)]
    # Its subcommands read only the `-c` flags that follow them, if there are any.
    rest = list(command[at + 1 :])
    place = next((place for place, word in enumerate(rest) if word in ("-c", "--config")), 0)
    return [*command[: at + 1], *rest[:place], *flags, *rest[place:]]
