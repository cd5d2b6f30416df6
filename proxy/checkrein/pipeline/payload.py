"""The body of a model call, and how it is fitted to the model and the upstream that get it."""

from collections.abc import Mapping, Sequence
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from checkrein.budget.estimates import CallSize
from checkrein.budget.prices.model_info import ModelInfo
from checkrein.budget.prices.registry import ModelRegistry
from checkrein.pipeline.call_spec import Outbound, Purpose, Target
from checkrein.pipeline.relay import Relay, RelaySettings, relay_for
from checkrein.store.records import Thread
from checkrein.upstream.interface import UpstreamRequest, UpstreamResponse
from checkrein.wire.api import Api, Fields
from checkrein.wire.endpoint import Endpoint
from checkrein.wire.messages.system_turns import without_system_turns
from checkrein.wire.options import CACHE, free_tool_choice, reasoning_effort, set_options
from checkrein.wire.request import Request
from checkrein.wire.usage import BillingOptions
from checkrein.wire.views import Setting

_SETTINGS: tuple[Setting, ...] = get_args(Setting)
# A model takes these levels only if the price list says so.
_RARE_EFFORTS = ("xhigh", "max")


def is_substitute(target: Target, clients_model: str) -> bool:
    """Whether the model or the upstream is of the proxy's choosing."""
    return target.model != clients_model or target.is_fallback


def changes_signer(thread: Thread, target: Target, clients_model: str) -> bool:
    """Whether the proxy is moving the thread away from the model that signed its reasoning."""
    if not thread.model:
        return is_substitute(target, clients_model)
    has_moved = thread.model != target.model or thread.upstream not in ("", target.route.name)
    return has_moved and (thread.is_substitute or is_substitute(target, clients_model))


def _drop_what_it_lacks(api: Api, fields: Fields, info: ModelInfo) -> None:
    lacking = [setting for setting in _SETTINGS if info.supports(setting) is False]
    effort = reasoning_effort(api, fields)
    takes_effort = info.supports(f"{effort}_reasoning_effort")
    if takes_effort is False or (effort in _RARE_EFFORTS and not takes_effort):
        lacking.append("reasoning_effort")
    api.drop_settings(fields, [*lacking, "speed"])
    if info.supports("forced_tool_use") is False:
        free_tool_choice(api, fields)
    if api.name == "messages" and not info.supports("mid_conversation_system"):
        without_system_turns(api, fields)


class ModelPayload(Struct, frozen=True, kw_only=True):
    """A model call with the policies' edits."""

    original: Request
    """The client's own request. If nothing has changed, its bytes go out as they came."""
    fields: Fields | None
    """None if no policy has edited those of `original`."""
    purpose: Purpose
    is_streamed: bool
    call_size: CallSize
    clients_model: str
    thread: Thread | None = None
    """None for a call that has none of the thread's history."""
    options: Mapping[str, object] = {}
    without_tools: Sequence[str] = ()
    unbinds_reasoning: bool = False
    """Whether signed reasoning must be made to survive a past that policies have changed."""

    @property
    def billing(self) -> BillingOptions:
        return self.call_size.billing

    @property
    def is_background(self) -> bool:
        return (self.fields or self.original.parameters).get("background") == b"true"

    def lacks_price(self, target: Target, registry: ModelRegistry) -> bool:
        if target.info.price and target.info.price.prices_tokens:
            return False
        return registry.quote(target.model, target.route.provider, self.billing, 0) is None

    def size(self, target: Target) -> CallSize:
        size, api = self.call_size, self.original.api
        if self.options:
            fields = Fields(self.fields or self.original.fields)
            set_options(api, fields, self.options, modern=target.info.modern)
            options = api.options(fields)
            limit = min(filter(None, (size.output_limit, options.output_limit)), default=None)
            size = replace(size, output_limit=limit, choices=options.choices, billing=api.billing_options(fields))
            if ttl := self._cache_ttl(target):
                size = replace(size, cache_marks="long" if ttl == "1h" else "short")
        if size.output_limit and target.info.max_output and target.model != self.clients_model:
            size = replace(size, output_limit=min(size.output_limit, target.info.max_output))
        return size

    def _cache_ttl(self, target: Target) -> str | None:
        """How long to ask for a cache, if a policy wants one and this model needs marks for it."""
        size, info, ttl = self.call_size, target.info, self.options.get(CACHE)
        is_wanted = ttl and info.needs_cache_marks and not (size.cache_marks or target.quirks.refuses_cache_marks)
        return str(ttl) if is_wanted and size.counted + size.remote >= info.least_cacheable else None

    def build(self, target: Target, output_limit: int | None) -> Outbound:
        original, api = self.original, self.original.api
        is_adapted = self._needs_adapting(target)
        # A long history is costly to copy, so `fields` lacks it where no step reads it. `body_with` puts it back.
        fields = Fields(self.fields or (original.fields if is_adapted else original.parameters))
        modern, additions = target.info.modern != target.quirks.wants_other_limit_name, set()
        provider = target.route.provider.name
        home = original.endpoint if target.is_clients_own else Endpoint()
        endpoint = api.address(home, fields, target.model, stream=self.is_streamed)
        if self.options:
            set_options(api, fields, self.options, modern=modern)
        if self.thread and is_adapted:
            self._fit_to_model(fields, self.thread, target, modern=modern)
        if self.without_tools:
            api.without_tools(fields, self.without_tools)
        headers = api.unbind_reasoning(fields) if self.unbinds_reasoning else {}
        if output_limit is not None:
            api.limit_output(fields, output_limit, modern=modern)
            if not self.call_size.has_own_limit:
                additions.add("limit")
        if self.is_streamed and not target.quirks.refuses_usage_option and api.ask_for_usage(fields):
            additions.add("usage_option")
        if self.options and (ttl := self._cache_ttl(target)) and api.add_cache_marks(fields, ttl, provider):
            additions.add("cache_mark")
        request = UpstreamRequest(
            api=api.name,
            path=endpoint.path,
            body=original.body_with(fields),
            model=target.model,
            headers=tuple(headers.items()),
            query=endpoint.query,
            purpose=self.purpose.value,
            counted_input=self.call_size.counted,
        )
        return Outbound(request, frozenset(additions))

    def _needs_adapting(self, target: Target) -> bool:
        """Whether a step of `build` may read the history. A new step that does must be named here."""
        if self.options or self.without_tools or self.unbinds_reasoning or is_substitute(target, self.clients_model):
            return True
        return self.thread is not None and bool(self.thread.is_substitute or self.thread.foreign_items)

    def _fit_to_model(self, fields: Fields, thread: Thread, target: Target, *, modern: bool) -> None:
        """Takes out what a model that the client didn't choose would refuse."""
        api, info = self.original.api, target.info
        foreign = len(api.items(fields)) if changes_signer(thread, target, self.clients_model) else thread.foreign_items
        if foreign:
            api.without_signed_reasoning(fields, foreign)
        if target.model != self.clients_model:
            _drop_what_it_lacks(api, fields, info)
            api.rename_output_limit(fields, modern=modern)
            if info.max_output and (self.original.options.output_limit or 0) > info.max_output:
                api.limit_output(fields, info.max_output, modern=modern)

    def relay(self, response: UpstreamResponse, settings: RelaySettings) -> Relay:
        return relay_for(self.original.api, response, settings, asked_for_stream=self.is_streamed)
