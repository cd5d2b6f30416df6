"""The errors that the proxy itself reports."""


class ProxyError(Exception):
    """A request can't be served. The client gets it in its API's own error shape."""

    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        *,
        retry: bool = False,
        retry_after: float | None = None,
        policy: str = "",
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.retry = retry
        """Whether sending the same request again can help."""
        self.retry_after = retry_after
        self.policy = policy
        """The policy that caused it, if one did."""


class StoreError(ProxyError):
    """The store can't be read or written."""

    def __init__(self, message: str, *, uncertain: bool = False) -> None:
        super().__init__(503, "store_unavailable", message, retry=True)
        self.uncertain = uncertain
        """Whether the write may have gone through all the same."""
        self.counted = False


class ClientGone(Exception):
    """The client hung up, or stopped reading."""


class SetupError(Exception):
    """A command can't do its work. The message is one line that says what is wrong, where, and what to do."""


def bad_request(message: str, code: str = "invalid_request") -> ProxyError:
    return ProxyError(400, code, message)
