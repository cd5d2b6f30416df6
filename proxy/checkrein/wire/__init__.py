"""The providers' APIs: bytes to typed views and back. Nothing here does I/O."""

from checkrein.wire.api import Api
from checkrein.wire.chat.api import Chat
from checkrein.wire.gemini.api import Gemini
from checkrein.wire.messages.api import Messages
from checkrein.wire.responses.api import Responses

APIS: dict[str, Api] = {api.name: api for api in (Chat(), Responses(), Messages(), Gemini())}
