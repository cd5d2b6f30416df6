"""Chooses the upstream for an API and a model."""

from collections.abc import Collection, Sequence

from checkrein.api.globs import glob_matcher
from checkrein.budget.prices.providers import provider_of
from checkrein.config.settings import Settings, UpstreamSettings
from checkrein.errors import bad_request
from checkrein.upstream.connections import read_authorities, trusting
from checkrein.upstream.http import HttpUpstream
from checkrein.upstream.interface import Upstream


class Route:
    """A configured upstream, ready to call."""

    def __init__(self, name: str, settings: UpstreamSettings, upstream: Upstream) -> None:
        self.name = name
        self.settings = settings
        self.upstream = upstream
        self.provider = provider_of(settings.provider, settings.url, settings.litellm)
        self.serves = glob_matcher(settings.models)


def upstream_name(settings: UpstreamSettings, place: int) -> str:
    return settings.name or f"upstreams[{place}]"


def _known_names(settings: Settings) -> list[str]:
    """The aliases, and the models that are named in full."""
    named = [glob for entry in settings.upstreams for glob in entry.models if set(glob).isdisjoint("*?[")]
    return list(dict.fromkeys([*settings.aliases, *named]))


def connect(settings: Settings, own_secrets: Collection[str]) -> list[Route]:
    routes = []
    litellm_authorities = "\n".join(
        read_authorities(entry.ca_file, upstream_name(entry, place))
        for place, entry in enumerate(settings.upstreams)
        if entry.ca_file and entry.url is None
    )
    for place, entry in enumerate(settings.upstreams):
        name = upstream_name(entry, place)
        upstream: Upstream
        if entry.url is not None:
            words = f"the upstream {name}" if entry.name else name
            upstream = HttpUpstream(
                words,
                entry.url,
                entry.api_key,
                settings.upstream_timeout,
                own_secrets,
                tls=trusting(entry.ca_file, words) if entry.ca_file else None,
                forward_headers=entry.forward_headers,
            )
        else:
            from checkrein.upstream.translated import TranslatedUpstream  # Takes seconds, and 260 MB.

            key = {"api_key": entry.api_key} if entry.api_key else {}
            arguments = {"timeout": settings.upstream_timeout, **key, **(entry.litellm or {})}
            upstream = TranslatedUpstream(arguments, entry.models, _known_names(settings), litellm_authorities)
        routes.append(Route(name, entry, upstream))
    return routes


def choose(routes: Sequence[Route], api: str, model: str | None) -> Route:
    """A request that names no model, such as a listing, goes to an upstream with a `url` if its API has one."""
    for route in sorted(routes, key=lambda route: not route.settings.url) if model is None else routes:
        if api in route.settings.apis and (model is None or route.serves(model)):
            return route
    if api == "gemini" and any(route.settings.url is None and route.serves(model or "") for route in routes):
        message = "A `litellm:` upstream can't take a request of Gemini's API. Add an upstream with a `url` for it."
        raise bad_request(message, "not_translatable")
    wanted = f'the model "{model}" on the {api} API' if model else f"this route of the {api} API"
    raise bad_request(
        f"No upstream serves {wanted}. Add one to `upstreams` with matching `apis` and `models`;"
        " one with `litellm` translates between APIs.",
        "no_upstream",
    )
