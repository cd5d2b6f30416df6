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
from checkrein.api.verdicts import Stop
from checkrein.config.load import Configuration
from checkrein.config.settings import Settings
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
        **fields: Any,
    ) -> Result:
        """The model gives `replies` in turn, and repeats the last. A policy's crash is raised."""
        self._model.replies = [assistant(reply) if isinstance(reply, str) else reply for reply in replies]
        body = json.dumps({"model": model, "messages": messages, **fields}).encode()
        # In a thread, so that it works the same inside an async test.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, self._send(body)).result()

    async def _send(self, body: bytes) -> Result:
        self._model.got = []
        api, runtime = APIS["chat"], self._offline.runtime
        passage, writer = await self._offline.request(api, body, "trial")
        await runtime.reservations.close()
        if passage.error:
            raise passage.error.__cause__ or passage.error
        requests = [(outgoing.purpose, loads(outgoing.body)["messages"]) for outgoing in self._model.got]
        if writer.body:
            parsed = api.read(loads(writer.body))
        else:
            last = self._model.replies[min(len(requests), len(self._model.replies)) - 1]
            parsed = api.read({"choices": [{"message": last}]})
        stop = passage.stop
        return Result(
            [messages for _, messages in requests],
            next((messages for purpose, messages in requests if not purpose), None),
            runtime.conversation_reader.reply(parsed),
            Stop(stop.reason, stop.detail, stop.holds) if stop else None,
            [notice.text for notice in passage.notices],
            passage.history,
        )


def run(policies: Policy | str | Sequence[Policy | str], messages: Sequence[ChatMessage], **options: Any) -> Result:
    """Sends one request in a new `Trial`. `options` are those of `Trial.send`, such as `tools` and `replies`."""
    listed = [policies] if isinstance(policies, Policy | str) else policies
    return Trial(*listed).send(messages, **options)
