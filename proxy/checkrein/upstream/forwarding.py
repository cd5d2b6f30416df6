"""Which of a client's headers and query parameters go on to a provider.

The proxy's own keys never do. Beyond that, a client that brings its own provider's key may send what it likes. Where
the proxy holds the key, a header could choose the account that pays (`anthropic-workspace-id`, `x-goog-user-project`),
or have a gateway send the key elsewhere. Providers keep adding such headers, so only those known to be harmless pass.
"""

import logging
import re
from collections.abc import Collection, Sequence
from urllib.parse import unquote, unquote_plus

from checkrein.api.globs import glob_matcher
from checkrein.telemetry.logs import log
from checkrein.upstream.interface import Headers

CREDENTIAL_HEADERS = frozenset({"authorization", "x-api-key", "api-key", "x-goog-api-key"})

_HARMLESS_HEADERS = (
    *("accept", "accept-language", "content-type", "idempotency-key", "last-event-id", "x-server-timeout"),
    # The version of an API, and its features.
    *("anthropic-version", "anthropic-beta", "x-anthropic-beta", "anthropic-dangerous-direct-browser-access"),
    "openai-beta",
    # Which program is calling.
    *("user-agent", "x-stainless-*", "x-goog-api-client", "x-app", "originator", "version"),
    *("http-referer", "x-title", "x-openrouter-title", "x-claude-code-*", "x-codex-*", "x-openai-subagent"),
    # Ids for tracing, and those by which a provider finds a conversation's prompt cache.
    *("traceparent", "tracestate", "request-id", "*-request-id", "x-correlation-id", "x-trace-id"),
    *("session[-_]id", "x-session-id", "x-session-affinity", "conversation[-_]id", "thread[-_]id", "x-grok-conv-id"),
)
# Credentials, and Google's system parameters, which can also set a header or the method.
_ACCOUNT_PARAMETER = re.compile(
    r"(api[-_]?|subscription-)?key|(access|oauth|bearer)_token|(user_?project|quota_?user)|\$(?!alt$).*", re.IGNORECASE
)
_ISSUED_KEY = re.compile(r"(?<![\w-])ckr_")
_SEPARATORS = re.compile(r"""[\s,;=:"']+""")
_MOST_LOGGED = 50


class ForwardingRules:
    """The rules for one upstream. `more_headers` are the globs of its `forward_headers`."""

    def __init__(
        self, upstream: str, own_secrets: Collection[str], more_headers: Sequence[str], *, holds_key: bool
    ) -> None:
        self._upstream = upstream
        self._own_secrets = own_secrets
        self._holds_key = holds_key
        self._is_allowed = glob_matcher([*_HARMLESS_HEADERS, *(glob.lower() for glob in more_headers)])
        self._logged: set[str] = set()

    def headers(self, given: Headers) -> list[tuple[str, str]]:
        return [(name, value) for name, value in given if self._passes(name.lower()) and not self._has_own_key(value)]

    def query(self, given: str) -> str:
        """The parameters that pass keep their order and their encoding."""
        return "&".join(filter(self._parameter_passes, given.split("&")))

    def _passes(self, header: str) -> bool:
        if not self._holds_key:
            return True
        if header in CREDENTIAL_HEADERS:
            return False
        if self._is_allowed(header):
            return True
        if header not in self._logged and len(self._logged) < _MOST_LOGGED:
            self._logged.add(header)
            advice = "The proxy holds the key. If the provider needs this header, add it to `forward_headers`."
            log(logging.INFO, "header_dropped", upstream=self._upstream, header=header[:100], advice=advice)
        return False

    def _parameter_passes(self, parameter: str) -> bool:
        name, _, value = parameter.partition("=")
        if self._holds_key and _ACCOUNT_PARAMETER.fullmatch(unquote_plus(name).strip()):
            return False
        return not any(map(self._has_own_key, (unquote(name), unquote(value), unquote_plus(value))))

    def _has_own_key(self, text: str) -> bool:
        words = (text.strip(), text.strip().partition(" ")[2].strip(), *text.split(), *_SEPARATORS.split(text))
        return bool(_ISSUED_KEY.search(text)) or any(word in self._own_secrets for word in words if word)
