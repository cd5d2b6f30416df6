"""Which model names a client may use. To LiteLLM a name is also a route: it picks the provider, region and service."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from checkrein.errors import ProxyError, SetupError, bad_request

_WILDCARD = re.compile(r"[*?\[]")
_PLAIN = re.compile(r"[A-Za-z0-9][\w.:@-]{0,199}", re.ASCII)
_ARN_TO_REGION = re.compile(r"arn:[^:]*:[^:]*:[^:]*:")
_BY_ARGUMENT = {"aws_": "bedrock", "vertex_": "vertex_ai"}
# Given `api_base` and `api_key`, these use that host and that key, and look for no others.
_SELF_CONTAINED = frozenset({"anthropic", "azure", "gemini", "openai"})


class ModelNames:
    """The configuration chooses the provider and the route; a wildcard stands only for a plain name inside them."""

    def __init__(self, arguments: Mapping[str, object], globs: Sequence[str]) -> None:
        self._globs = tuple(globs) or ("*",)
        self._fixed = arguments.get("model")
        implied = [name for prefix, name in _BY_ARGUMENT.items() if any(key.startswith(prefix) for key in arguments)]
        self._provider = arguments.get("custom_llm_provider") or (implied[0] if len(implied) == 1 else None)
        self_contained = bool(arguments.get("api_base") and arguments.get("api_key"))
        for glob in self._globs:
            if _leaves_provider_open(glob) and not (self._fixed or self._provider or self_contained):
                raise SetupError(
                    f'`models: ["{glob}"]` would let a client choose which provider gets the credentials of a '
                    '`litellm:` upstream. Name the provider, as in `models: ["gemini/*"]`, or set '
                    "`custom_llm_provider` under `litellm`."
                )

    def resolve(self, model: str) -> tuple[str, frozenset[str] | None]:
        """The name for LiteLLM, and the providers that it may lead to; None if the configuration spelt it out."""
        if self._fixed:
            return str(self._fixed), None
        if model in self._globs and not _WILDCARD.search(model):
            return model, None
        for glob in self._globs:
            if not fnmatchcase(model, glob):
                continue
            if not _leaves_provider_open(glob):
                if _fills(model, glob):
                    return model, frozenset({glob.partition("/")[0]})
            elif self._provider:
                name = model.removeprefix(f"{self._provider}/")
                if _fills(name, "*"):
                    return f"{self._provider}/{name}", frozenset({str(self._provider)})
            elif _fills(model, "*") or any(_fills(model, f"{provider}/*") for provider in _SELF_CONTAINED):
                return model, _SELF_CONTAINED
        raise not_allowed(model)


def not_allowed(model: str) -> ProxyError:
    return bad_request(
        f"The model name {model[:200]!r} would choose a provider, region or route that the `litellm:` upstream does "
        "not name. A wildcard stands for a plain name, without `/`: add this name to the upstream's `models`.",
        "model_not_allowed",
    )


def _leaves_provider_open(glob: str) -> bool:
    return bool(_WILDCARD.search(glob.partition("/")[0]))


def _fills(model: str, glob: str) -> bool:
    names, patterns = model.split("/"), glob.split("/")
    return len(names) == len(patterns) and all(map(_fills_segment, names, patterns))


def _fills_segment(name: str, pattern: str) -> bool:
    if name == pattern and not _WILDCARD.search(pattern):
        return True
    # An ARN holds a region, which becomes part of the host.
    if "arn:" in name.lower() and not _ARN_TO_REGION.match(_WILDCARD.split(pattern)[0]):
        return False
    return bool(_PLAIN.fullmatch(name)) and ".." not in name and fnmatchcase(name, pattern)


def listing(names: Sequence[str]) -> dict[str, object]:
    """With the fields of both OpenAI's list and Anthropic's."""
    same = {"object": "model", "type": "model", "owned_by": "", "created": 0, "created_at": "1970-01-01T00:00:00Z"}
    data = [{"id": name, "display_name": name, **same} for name in names]
    return {"object": "list", "data": data, "has_more": False}
