"""A policy whose note can't be made again from the history, so that only its pin can keep it."""

import uuid

from checkrein import Note, Policy


class Noting(Policy):
    """Adds one note, worded anew each time, to a conversation's second request."""

    def before_call(self, call):
        return Note(f"Remember {uuid.uuid4().hex}.") if len(call.history.messages) == 3 else None
