"""The `find_secrets` hook. Secrets are taken out at the proxy's edges, so that nothing between them has one:

    client ─ mask_request ─→ parse, policies, pins, journal ─ mask_outgoing ─→ provider
    client ←─ Restorer ───── policies, journal ←───────────── hide_in_reply ── provider

`mask_outgoing` catches what policies have added, and is the only step for the routes that are not model calls.
"""

import asyncio
import functools
import hmac
import logging
import math
import secrets
from collections.abc import Sequence
from typing import ClassVar

from msgspec.structs import replace

from checkrein.config.state import stored_admin_token
from checkrein.errors import ProxyError, SetupError
from checkrein.masking.bodies import BodyMasker
from checkrein.masking.marks import Marks, merged
from checkrein.masking.masker import Finder, Masked, Masker
from checkrein.masking.pieces import Edit, Piece, edit_arguments
from checkrein.masking.restore import Restorer
from checkrein.masking.vault import Vault
from checkrein.pipeline.call_spec import CallSpec, Purpose
from checkrein.pipeline.context import RequestContext
from checkrein.pipeline.relay import Received
from checkrein.pipeline.workers import off_loop_if
from checkrein.plugins.configured import ConfiguredPolicy
from checkrein.plugins.hooks import as_texts, call_hook, too_slow
from checkrein.runtime import Runtime
from checkrein.store.base import Record, Transaction
from checkrein.store.memory import MemoryStore
from checkrein.telemetry.logs import log
from checkrein.upstream.http import CREDENTIAL_HEADERS
from checkrein.upstream.interface import UpstreamRequest
from checkrein.wire.endpoint import query_values
from checkrein.wire.paths import MeteredRoute, metered_route
from checkrein.wire.request import Request
from checkrein.wire.views import ParsedResponse, RawToolCall

_HOOK = "find_secrets"
_LARGE_BODY = 1 << 20
_MANY_PIECES = 2_000
_RENEW_MARKS_SECONDS = 3_600


class MaskingKey(Record):
    """The key of the placeholders' hash, which the replicas share."""

    kind: ClassVar[str] = "masking_key"

    key: str


class SecretMarks(Record):
    """The marks of one caller's secrets, under `Marks.name`."""

    kind: ClassVar[str] = "secret_marks"

    marks: str = ""
    renewed: float = 0


def _policies(context: RequestContext, models: Sequence[str] | None = None) -> list[ConfiguredPolicy]:
    """Those that mask this caller's calls to these models, or to any."""
    return [policy for policy in context.runtime.masking if policy.applies(models, context.client.caller)]


async def mask_request(context: RequestContext) -> tuple[bytes, tuple[str, ...]]:
    """Returns a model call's body, masked; and the policies' names if that has changed what was sent before."""
    client, policies = context.client, _policies(context)
    if any(policy.entry.models for policy in policies):
        read = functools.partial(Request, client.api, client.body, None, client.endpoint)
        model = (await off_loop_if(len(client.body) > _LARGE_BODY, read)).model
        policies = _policies(context, [model, context.runtime.settings.aliases.get(model, model)])
    if not policies:
        return client.body, ()
    body, masked = await _mask_body(context, policies, client.body, is_clients=True)
    return body, tuple(policy.name for policy in policies if masked.changed_past and not policy.shadow)


def describe_text(context: RequestContext, *, is_action: bool, is_json: bool) -> None:
    """Says what the client will do with the reply's text."""
    if restorer := context.reply.restorer:
        restorer.text_is_action, restorer.text_is_json = is_action, is_json


async def mask_for_journal(context: RequestContext, wire: Request) -> tuple[bytes, bytes, list[bytes]]:
    """A request's fields, tools and items. Signed reasoning and links, which the provider got whole, are masked too."""
    fields, tools = wire.for_the_journal()
    if (restorer := context.reply.restorer) is None:
        return fields, tools, list(wire.items)
    policies = _policies(context, [wire.model, context.outcome.model])
    pieces = [Piece(raw, "") for raw in (fields, tools, *wire.items)]
    fields, tools, *items = (await _mask(context, policies, restorer.vault, pieces, for_provider=False)).pieces
    return fields, tools, items


async def mask_outgoing(context: RequestContext, spec: CallSpec, request: UpstreamRequest) -> UpstreamRequest:
    """A policy that names `models` also covers a call that a fallback or another policy has sent to one of them."""
    policies = _policies(context, [*spec.asked_for, request.model] if request.model else None)
    if not policies:
        return request
    if spec.purpose is not Purpose.OTHER_ROUTE:
        return replace(request, body=(await _mask_body(context, policies, request.body, is_clients=False))[0])
    body, _ = await _mask_body(
        context,
        policies,
        request.body,
        is_clients=True,
        is_model_call=False,
        content_type=context.client.headers.get("Content-Type", ""),
        has_tokens=metered_route(request.path) is MeteredRoute.EMBEDDING,
    )
    describe_text(context, is_action=False, is_json=False)
    return replace(request, body=body)


def hide_in_reply(context: RequestContext, received: Received) -> Received:
    """Masks the proxy's own reading of a reply: a model may make up a secret, or read one with a tool of its own.

    It never raises, since the call has yet to be charged.
    """
    parsed, restorer = received.parsed, context.reply.restorer
    if restorer is None or not (parsed.text or parsed.tool_calls or parsed.unknown):
        return received

    def hidden(hide: Edit) -> ParsedResponse:
        calls, unknown = _hide_in_calls(parsed.tool_calls, hide), _hide_in_calls(parsed.unknown, hide)
        return replace(parsed, text=hide(parsed.text), tool_calls=calls, unknown=unknown)

    try:
        policies = _policies(context, [context.outcome.model])
        return replace(received, parsed=hidden(_masker(context, policies, restorer.vault).mask_text))
    except ProxyError as error:
        return replace(received, parsed=hidden(_masker(context, [], restorer.vault).mask_text), broken=error)


def _hide_in_calls(calls: Sequence[RawToolCall], hide: Edit) -> tuple[RawToolCall, ...]:
    return tuple(replace(call, arguments=edit_arguments(call.arguments, hide)) for call in calls)


async def _mask_body(
    context: RequestContext,
    policies: Sequence[ConfiguredPolicy],
    body: bytes,
    *,
    is_clients: bool,
    is_model_call: bool = True,
    content_type: str = "",
    has_tokens: bool = False,
) -> tuple[bytes, Masked]:
    vault = await _vault(context, policies)
    is_large = len(body) > _LARGE_BODY
    history_field = context.client.api.history_field if is_model_call else None
    bodies = BodyMasker(_masker(context, policies, vault), context.runtime.vaults.histories, history_field)
    split = await off_loop_if(is_large, lambda: bodies.split(body, content_type, has_tokens=has_tokens))
    masked = await _mask(context, policies, vault, split.pieces, has_tokens=has_tokens)
    if split.is_outdated_by(masked):
        split = await off_loop_if(is_large, lambda: bodies.split_again(split))
        masked = masked.followed_by(await _mask(context, policies, vault, split.pieces))
    body, masked = await off_loop_if(is_large, lambda: bodies.join(split, masked))
    if is_clients and context.reply.restorer:
        context.reply.restorer.literals |= masked.literals
    for policy in policies:
        if policy.name in masked.newly_found_by and (is_clients or not policy.shadow):
            context.record_action(policy, "mask")
        if masked.has_changed and not policy.shadow:
            context.reply.note_applied(policy.name)
    return body, masked


async def _mask(
    context: RequestContext,
    policies: Sequence[ConfiguredPolicy],
    vault: Vault,
    pieces: Sequence[Piece],
    *,
    for_provider: bool = True,
    has_tokens: bool = False,
) -> Masked:
    masker, size = _masker(context, policies, vault), vault.size
    is_large = len(pieces) > _MANY_PIECES or sum(len(piece.raw) for piece in pieces) > _LARGE_BODY
    keys = await off_loop_if(is_large, lambda: masker.keys(pieces, for_provider=for_provider))
    is_large = is_large or has_tokens or masker.is_slow(pieces, keys)
    slowest = max(policies, key=lambda policy: policy.hook_timeout)
    try:
        async with asyncio.timeout(slowest.hook_timeout):
            masked = await off_loop_if(is_large, lambda: masker.mask(pieces, keys, for_provider=for_provider))
    except TimeoutError:
        context.runtime.metrics.policy_error(slowest.name)
        raise too_slow(slowest, _HOOK) from None
    if vault.marks.unsaved:  # Before the call, since its reply may give the client a value without its name.
        await _sync_marks(context.runtime, vault.marks)
    if vault.size != size:
        context.runtime.vaults.trim()
    return masked


def _masker(context: RequestContext, policies: Sequence[ConfiguredPolicy], vault: Vault) -> Masker:
    metrics, outcome = context.runtime.metrics, context.outcome

    def find(policy: ConfiguredPolicy, text: str) -> Sequence[str]:
        return call_hook(policy, _HOOK, text, as_texts, metrics, outcome.session_id) or ()

    def ignores(policy: ConfiguredPolicy, value: str) -> bool:
        return bool(call_hook(policy, "ignores_secret", value, bool, metrics, outcome.session_id))

    finders = [
        Finder(
            policy=policy.name,
            find=functools.partial(find, policy),
            ignores=functools.partial(ignores, policy),
            shadow=policy.shadow,
        )
        for policy in policies
    ]
    return Masker(vault, finders, context.runtime.vaults.pieces)


async def _vault(context: RequestContext, policies: Sequence[ConfiguredPolicy]) -> Vault:
    """The caller's vault. Unless all the policies are in shadow, its reply will be restored from that."""
    runtime, client, reply = context.runtime, context.client, context.reply
    if reply.restorer:
        return reply.restorer.vault
    if not runtime.vaults.key:
        runtime.vaults.key = await _shared_key(runtime)
    acting = next((policy for policy in policies if not policy.shadow), None)
    if acting is None:
        return runtime.vaults.of("", "in shadow, which adds no secret")
    # Without `keys`, callers are told apart by the credential that they send for the provider.
    credentials = [client.headers.get(name) for name in sorted(CREDENTIAL_HEADERS)]
    vault = runtime.vaults.of(
        client.caller.key or "", ascii([credentials, query_values(client.endpoint.query, ["key"])])
    )
    await _sync_marks(runtime, vault.marks)  # Another replica may have found a secret since the last request.
    reply.restorer = Restorer(vault, acting.name)
    context.pending.hide_secrets = _masker(context, policies, vault).mask_text
    return vault


async def _sync_marks(runtime: Runtime, marks: Marks) -> None:
    """Reads a caller's marks, and stores its new ones. They are kept for as long as its latest session."""
    new, retention, size = list(marks.unsaved), runtime.settings.sessions.retention, marks.size

    def exchange(transaction: Transaction) -> str:
        stored = transaction.get(SecretMarks, marks.name) or SecretMarks()
        if new or (stored.marks and stored.renewed < transaction.now - _RENEW_MARKS_SECONDS):
            stored = SecretMarks(merged(stored.marks, new), transaction.now)
            transaction.put(marks.name, stored, transaction.now + retention + _RENEW_MARKS_SECONDS)
        return stored.marks

    marks.update(await runtime.reservations.transact(exchange, durable=bool(new)), new)
    if marks.size > size:
        runtime.vaults.trim()


async def _shared_key(runtime: Runtime) -> bytes:
    """The first replica to need a key makes it. A store in memory has one from the state folder, which outlasts it."""
    proposed = secrets.token_hex(32)
    if runtime.settings.store and isinstance(runtime.reservations.store, MemoryStore):
        try:
            proposed = hmac.new(stored_admin_token().encode(), b"placeholders", "sha256").hexdigest()
        except SetupError as error:
            log(logging.WARNING, "placeholders_change_at_restart", cause=str(error))

    def agree(transaction: Transaction) -> str:
        if stored := transaction.get(MaskingKey, "placeholders"):
            return stored.key
        transaction.put("placeholders", MaskingKey(proposed), math.inf)
        return proposed

    return (await runtime.reservations.transact(agree, durable=True)).encode()
