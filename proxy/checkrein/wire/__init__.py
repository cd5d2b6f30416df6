"""The three APIs: bytes to typed views and back. Nothing here does I/O."""

from checkrein.wire.api import Api
from checkrein.wire.chat import Chat
from checkrein.wire.messages import Messages
from checkrein.wire.responses import Responses

APIS: dict[str, Api] = {api.name: api for api in (Chat(), Responses(), Messages())}
