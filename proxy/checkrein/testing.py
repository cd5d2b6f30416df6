"""Runs policies through the real pipeline, on messages in the Chat Completions format, with no network.

>>> result = run(ToolQuota(tool="search", max_calls=1), [user("Find it."), *step("search", {"q": "x"}, "No hits.")])
>>> result.stop.reason
'tool_quota_exceeded'
"""

import asyncio
import itertools
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from checkrein.api.history import History, Reply
from checkrein.api.policy import Policy
from checkrein.api.verdicts import Pause, Refuse, Stop
from checkrein.config.load import Configuration
from checkrein.config.settings import Settings
from checkrein.errors import ProxyError
from checkrein.plugins.configured import ConfiguredPolicy
from checkrein.plugins.entry import PolicyEntry
from checkrein.plugins.loader import build_policies
from checkrein.replay.offline import Offline
from checkrein.upstream.interface import RecordedResponse, UpstreamRequest, UpstreamResponse
from checkrein.wire import APIS
from checkrein.wire.rawjson import loads

__all__ = ["Result", "Trial", "assistant", "run", "step", "system", "tool", "user"]

ChatMessage = dict[str, Any]

_ids = itertools.count(1)


def system(text: str) -> ChatMessage:
    return {"role": "system", "content": text}


def user(text: str) -> ChatMessage:
    return {"role": "user", "content": text}


def assistant(text: str = "", *calls: tuple[str, object]) -> ChatMessage:
    """A reply. Each call is a tool's name and its arguments; a string is taken as their raw text."""
    made = [
        {
            "id": f"call_{next(_ids)}",
            "type": "function",
            "function": {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)},
        }
        for name, arguments in calls
    ]
    return {"role": "assistant", "content": text or None, **({"tool_calls": made} if made else {})}


def step(name: str, arguments: object, result: str) -> list[ChatMessage]:
    """The two messages of one step: a call, and its result."""
    call = assistant("", (name, arguments))
    return [call, {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": result}]


def tool(name: str, schema: Mapping[str, Any] | None = None) -> ChatMessage:
    return {"type": "function", "function": {"name": name, "parameters": schema or {"type": "object"}}}


@dataclass(frozen=True)
class Result:
    """What came of one request."""

    requests: list[list[ChatMessage]]
    """The messages of each request that reached the model, extra calls included."""
    forwarded: list[ChatMessage] | None
    """Those of the agent's own request, or None if it was stopped first."""
    reply: Reply
    """What the agent got."""
    stop: Stop | None
    notes: list[str]
    """The notes that were given with this request for the first time."""
    history: History
    body: dict[str, Any] | None
    """All of the agent's own request as the model got it, with its `model`, its tools and its settings."""
    refusal: Refuse | None
    pauses: list[Pause]


class _Model:
    def __init__(self) -> None:
        self.replies: list[ChatMessage] = []
        self.got: list[UpstreamRequest] = []

    async def send(self, outgoing: UpstreamRequest) -> UpstreamResponse:
        message = self.replies[min(len(self.got), len(self.replies) - 1)]
        self.got.append(outgoing)
        return RecordedResponse(APIS["chat"].read({"choices": [{"message": message}]}))

    async def close(self) -> None:
        pass


class Trial:
    """One session, to which requests are sent in turn, so that notes, pins and spend carry over.

    Give it policies, or the name of a ready-made list. `settings` are those of the configuration file.
    """

    def __init__(self, *policies: Policy | str, **settings: Any) -> None:
        installed: list[ConfiguredPolicy] = []
        for policy in policies:
            if isinstance(policy, str):
                installed += build_policies([("policies", PolicyEntry(use=policy))], Path())
            else:
                name = f"{type(policy).__name__}#{len(installed) + 1}"
                installed.append(ConfiguredPolicy(policy, name, PolicyEntry(use=name)))
        self._model = _Model()
        self._offline = Offline(Configuration(Settings.model_validate(settings), installed), self._model)

    def send(
        self,
        messages: Sequence[ChatMessage],
        *,
        replies: Sequence[ChatMessage | str] = ("Done.",),
        model: str = "gpt-4o",
        approve: bool = False,
        **fields: Any,
    ) -> Result:
        """The model gives `replies` in turn, and repeats the last. Each `Pause` is denied, unless you `approve`.

        A policy's crash is raised.
        """
        self._offline.runtime.answer_to_pauses = "approved" if approve else "denied"
        self._model.replies = [assistant(reply) if isinstance(reply, str) else reply for reply in replies]
        body = json.dumps({"model": model, "messages": messages, **fields}).encode()
        # In a thread, so that it works the same inside an async test.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, self._send(body)).result()

    async def _send(self, body: bytes) -> Result:
        self._model.got = []
        api, runtime = APIS["chat"], self._offline.runtime
        exchanged = await self._offline.request(api, body, "trial")
        outcome, writer, error = exchanged.outcome, exchanged.reply, exchanged.outcome.error
        await runtime.reservations.close()
        refusal = None
        if isinstance(error, ProxyError) and error.policy and error.status == 403:
            refusal = Refuse(error.code, error.message)
        elif error:
            raise error.__cause__ or error
        requests = [(outgoing.purpose, loads(outgoing.body)["messages"]) for outgoing in self._model.got]
        if writer.body:
            parsed = api.read(loads(writer.body))
        else:
            last = self._model.replies[min(len(requests), len(self._model.replies)) - 1]
            parsed = api.read({"choices": [{"message": last}]})
        stop, prepared = outcome.stop, exchanged.prepared
        return Result(
            requests=[messages for _, messages in requests],
            forwarded=next((messages for purpose, messages in requests if not purpose), None),
            reply=runtime.conversation_reader.reply(parsed),
            stop=Stop(stop.reason, stop.detail, stop.holds) if stop else None,
            notes=[notice.text for notice in prepared.notices] if prepared else [],
            history=prepared.history if prepared else History((), ()),
            body=next((loads(sent.body) for sent in self._model.got if not sent.purpose), None),
            refusal=refusal,
            pauses=list(outcome.pauses),
        )


def run(policies: Policy | str | Sequence[Policy | str], messages: Sequence[ChatMessage], **options: Any) -> Result:
    """Sends one request in a new `Trial`. `options` are those of `Trial.send`, such as `tools` and `replies`."""
    listed = [policies] if isinstance(policies, Policy | str) else policies
    return Trial(*listed).send(messages, **options)
