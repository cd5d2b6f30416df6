from typing import Literal

from checkrein import Adjust, Call, Policy


class Cache(Policy):
    """Add prompt-cache marks where the model needs them, as Claude does, and the client has set none."""

    ttl: Literal["5m", "1h"] = "5m"
    """How long a prompt is kept after its last use. A write costs 1.25 times the input price, or 2 for `1h`."""

    def before_call(self, call: Call) -> Adjust | None:
        # A single call would only pay for the write. One with tools, or with an earlier reply, is likely to go on.
        if call.tools or any(message.kind == "assistant" for message in call.history.messages):
            return Adjust(options={"cache": self.ttl})
        return None
