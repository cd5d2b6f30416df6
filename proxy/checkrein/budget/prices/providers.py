"""Whose prices apply to an upstream."""

import ipaddress
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from checkrein.budget.prices.price_map import canonical_provider, load_price_map
from checkrein.validation import suggest

# By the end of the host's name. Any other host is priced by each model's maker.
_DOMAINS = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "claude.googleapis.com": "anthropic",
    "generativelanguage.googleapis.com": "gemini",
    "openai.azure.com": "azure",
    "cognitiveservices.azure.com": "azure",
    "api.cognitive.microsoft.com": "azure",
    "ai.azure.com": "azure_ai",
    "openrouter.ai": "openrouter",
    "x.ai": "xai",
    "mistral.ai": "mistral",
    "groq.com": "groq",
    "together.xyz": "together_ai",
    "together.ai": "together_ai",
    "fireworks.ai": "fireworks_ai",
    "deepseek.com": "deepseek",
    "deepinfra.com": "deepinfra",
    "cerebras.ai": "cerebras",
    "sambanova.ai": "sambanova",
    "perplexity.ai": "perplexity",
    "cohere.com": "cohere",
    "cohere.ai": "cohere",
    "moonshot.ai": "moonshot",
    "moonshot.cn": "moonshot",
    "z.ai": "zai",
    "bigmodel.cn": "bigmodel",
    "minimax.io": "minimax",
    "minimaxi.com": "minimax",
    "dashscope.aliyuncs.com": "dashscope",
    "dashscope-intl.aliyuncs.com": "dashscope",
    "volces.com": "volcengine",
    "novita.ai": "novita",
    "nebius.com": "nebius",
    "nebius.ai": "nebius",
    "baseten.co": "baseten",
    "hyperbolic.xyz": "hyperbolic",
    "api.nvidia.com": "nvidia_nim",
    "api.cloudflare.com": "cloudflare",
    "ai-gateway.vercel.sh": "vercel_ai_gateway",
    "databricks.com": "databricks",
    "azuredatabricks.net": "databricks",
    "snowflakecomputing.com": "snowflake",
    "githubcopilot.com": "github_copilot",
    "ai.cloud.ovh.net": "ovhcloud",
    "scaleway.ai": "scaleway",
    "inference.wandb.ai": "wandb",
    "meta.ai": "meta",
    "voyageai.com": "voyage",
}
_REGIONAL_HOSTS = {
    "openai": re.compile(r"(\w+)\.api\.openai\.com"),
    "vertex_ai": re.compile(r"(?:([\w-]+)-)?aiplatform\.googleapis\.com|aiplatform\.(\w+)\.rep\.googleapis\.com"),
    "bedrock": re.compile(r"bedrock-runtime(?:-fips)?\.([\w-]+)\.amazonaws\.com"),
    "bedrock_mantle": re.compile(r"bedrock-mantle\.([\w-]+)\.api\.aws"),
}
_OLLAMAS_PORT = 11434
_LOCAL_DOMAINS = (".localhost", ".local", ".internal", ".lan", ".home.arpa", ".svc")
# With an `api_base`, these prefixes of LiteLLM's name a protocol, and say nothing of who bills.
_PROTOCOLS = ("openai", "anthropic", "gemini", "openai_like", "custom_openai", "litellm_proxy", "hosted_vllm")

SELF_HOSTED = frozenset({"ollama", "lm_studio", "llamafile", "lemonade", "vllm"})
"""Servers that people run themselves, so that every model is free."""


class Provider(Struct, frozen=True):
    """The party that bills an upstream's calls."""

    name: str = ""
    """As LiteLLM's map has it. Empty if it is not known."""
    is_local: bool = False
    """Whether the upstream is on this machine or a private network."""
    region: str = ""
    """Where the host, or an argument of LiteLLM's, names one."""
    model: str = ""
    """The model that a `litellm` upstream calls, whichever one the client names."""
    is_litellm: bool = False
    """Whether a model's name may begin with its provider, as in `groq/llama-3.3-70b-versatile`."""

    @property
    def has_deployments(self) -> bool:
        """Whether a request names a deployment, which may run any model."""
        return self.name in ("azure", "azure_ai")


def provider_of(named: str | None, url: str | None, litellm: Mapping[str, Any] | None) -> Provider:
    """From an upstream's `provider`, `url` and `litellm` settings."""
    arguments = {name: value for name, value in (litellm or {}).items() if isinstance(value, str)}
    address = urlsplit(url or arguments.get("api_base") or arguments.get("base_url", ""))
    host = (address.hostname or "").rstrip(".")
    at_host, region = _from_host(host)
    if address.netloc.endswith(f":{_OLLAMAS_PORT}") and _is_local(host):
        at_host = "ollama"
    model = arguments.get("model", "")
    prefix = arguments.get("custom_llm_provider", "")
    if "/" in model and (not prefix or model.startswith(f"{prefix}/")):
        prefix, _, model = model.partition("/")
    if host and prefix in _PROTOCOLS:
        prefix = ""
    name = canonical_provider(named or at_host or prefix)
    if not named and name in SELF_HOSTED and host and not _is_local(host):
        name = ""  # Someone else's server, which may charge.
    return Provider(
        name=name,
        is_local=_is_local(host) if host else name in SELF_HOSTED,
        region=region or arguments.get("aws_region_name") or arguments.get("vertex_location", ""),
        model=arguments.get("base_model") or model,
        is_litellm=litellm is not None,
    )


def known_provider(name: str) -> str:
    """Validates `upstreams[].provider`."""
    known = load_price_map().providers | SELF_HOSTED
    if canonical_provider(name) not in known:
        raise ValueError(f'unknown provider "{name}". {suggest(name, known)}')
    return name


def _from_host(host: str) -> tuple[str, str]:
    for name, pattern in _REGIONAL_HOSTS.items():
        if found := pattern.fullmatch(host):
            return name, next(filter(None, found.groups()), "")
    return next((name for domain, name in _DOMAINS.items() if f".{host}".endswith(f".{domain}")), ""), ""


def _is_local(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_LOCAL_DOMAINS)
