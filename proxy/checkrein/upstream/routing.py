"""Chooses the upstream for an API and a model."""

from collections.abc import Collection, Sequence

from checkrein.api.globs import glob_matcher
from checkrein.budget.prices.providers import provider_of
from checkrein.config.settings import Settings, UpstreamSettings
from checkrein.errors import bad_request
from checkrein.upstream.http import HttpUpstream
from checkrein.upstream.interface import Upstream


class Route:
    def __init__(self, name: str, settings: UpstreamSettings, upstream: Upstream) -> None:
        self.name = name
        self.settings = settings
        self.upstream = upstream
        self.provider = provider_of(settings.provider, settings.url, settings.litellm)
        self.serves = glob_matcher(settings.models)
        self.refuses_usage_option = False
        self.other_limit_name: set[str] = set()
        """Models that refused the name that the proxy first gave the output limit."""


def upstream_name(settings: UpstreamSettings, place: int) -> str:
    return settings.name or f"upstreams[{place}]"


def _known_names(settings: Settings) -> list[str]:
    """The aliases, and the models that are named in full."""
    named = [glob for entry in settings.upstreams for glob in entry.models if set(glob).isdisjoint("*?[")]
    return list(dict.fromkeys([*settings.aliases, *named]))


def connect(settings: Settings, own_secrets: Collection[str]) -> list[Route]:
    routes = []
    for place, entry in enumerate(settings.upstreams):
        name = upstream_name(entry, place)
        upstream: Upstream
        if entry.url is not None:
            words = f"the upstream {name}" if entry.name else name
            upstream = HttpUpstream(words, entry.url, entry.api_key, settings.upstream_timeout, own_secrets)
        else:
            from checkrein.upstream.translated import TranslatedUpstream  # Takes seconds, and 260 MB.

            key = {"api_key": entry.api_key} if entry.api_key else {}
            arguments = {"timeout": settings.upstream_timeout, **key, **(entry.litellm or {})}
            upstream = TranslatedUpstream(arguments, entry.models, _known_names(settings))
        routes.append(Route(name, entry, upstream))
    return routes


def choose(routes: Sequence[Route], api: str, model: str | None) -> Route:
    """A request that names no model, such as a listing, goes to an upstream with a `url` if its API has one."""
    for route in sorted(routes, key=lambda route: not route.settings.url) if model is None else routes:
        if api in route.settings.apis and (model is None or route.serves(model)):
            return route
    wanted = f'the model "{model}" on the {api} API' if model else f"this route of the {api} API"
    raise bad_request(
        f"No upstream serves {wanted}. Add one to `upstreams` with matching `apis` and `models`;"
        " one with `litellm` translates between APIs.",
        "no_upstream",
    )
