"""Places a request in its session and thread.

A request that states an id, or continues a history at the provider, says where it belongs. Any other is placed by the
one thing that only its own run can know: the reply that it got last. Each reply is filed by its hashes, and a request
joins the thread whose reply it carries, as a turn (`reply_index`) or within its own text (`quotes`):

    1. [task]                        carries no reply: a new session, even if another run began alike. It gets A.
    2. [task, A, result]             carries A: the same thread. It gets B.
    3. [task, A, result, B, "Ok."]   "Ok." is not in the index, so the client wrote it. B is: the same thread.
    4. ["task A result B result"]    holds all of an earlier request, with its reply added: the same thread.

A reply can also become an example in a prompt that strangers share. The first of them looks just like a run that goes
on, and the second like a chat that was rewound. So a reply lets only a few requests in, and any more start sessions of
their own (`_may_reuse`).
"""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from checkrein.conversation.builder import Conversation
from checkrein.sessions.fingerprint import Fingerprint
from checkrein.sessions.ids import Caller, StatedId
from checkrein.sessions.quotes import QuoteSearch
from checkrein.sessions.reply_index import Match, find_thread, thread_key
from checkrein.sessions.tags import MAX_TAGS
from checkrein.store.base import Transaction
from checkrein.store.journal import save_session
from checkrein.store.records import DAY, Continuation, Link, Parent, Pin, Pins, Reuse, Session, Thread

_HEADS = 16
_PIN_REFRESH = 3_600
# Examples are short, so a reply from later in a thread than this is given more credit.
_LONGEST_EXAMPLE = 4
_EARLY_REWINDS = 1
_EARLY_REPEATS = 3
_LATE_REWINDS = 8


class ResolvedSession(Struct, frozen=True):
    """One request's place. The records are as they were last read; a transaction reads them afresh."""

    session: Session
    thread: Thread
    scope: str = ""
    """Where its replies are filed: among its session's if that was stated, else among its caller's."""
    pins: list[Pin] = []
    seen: int = 0
    """How many of its messages came with the thread's earlier requests."""
    repeat: bool = False
    extends: bool = False
    """Whether it begins with all of the thread's latest request, which the provider may have cached."""
    left_head: str = ""
    """Its thread's head before it."""
    is_new: bool = False
    """Whether the store can't have anything of its session yet."""
    is_inferred: bool = False
    """Whether it states no id, and continues no history at the provider."""
    is_joined: bool = False
    """Whether it was found to go on from an earlier request."""
    carries_reply: bool = False
    """Whether that was by a reply among its turns, so that its next request will be found in the same way."""
    quotes_reply: bool = False
    """Whether that was by a reply that a program has written into its prompt."""
    untied: bool = False
    """Whether its client's calls have lately been a session each."""
    tags: Mapping[str, str] = {}
    holdouts: Mapping[str, bool] = {}

    def apply_to(self, session: Session, thread: Thread) -> None:
        """Records what the request brings. Called in the first transaction after it was resolved."""
        if self.left_head and thread.head == self.thread.head:
            self.move_head(session)
        for name, value in self.tags.items():
            if name in session.tags or len(session.tags) < MAX_TAGS:
                session.tags[name] = value
        session.holdouts.update(self.holdouts)
        session.untied = self.untied

    @property
    def thread_key(self) -> str:
        return thread_key(self.session.id, self.thread.number)

    def move_head(self, session: Session) -> None:
        session.retention = self.session.retention
        session.heads.pop(self.left_head, None)
        session.heads[self.thread.head] = self.thread.number
        if len(session.heads) > _HEADS:
            del session.heads[next(iter(session.heads))]

    def unsaved(self) -> tuple[Session, Thread]:
        return _unused_copy(self.session), replace(self.thread)

    def read(self, transaction: Transaction) -> tuple[Session, Thread]:
        """A session that is new has no records until its first call is booked."""
        return transaction.get(Session, self.session.id) or _unused_copy(self.session), self.read_thread(transaction)

    def read_thread(self, transaction: Transaction) -> Thread:
        return transaction.get(Thread, self.thread_key) or replace(self.thread)

    def save_thread(self, transaction: Transaction, thread: Thread) -> None:
        thread.updated = transaction.now
        transaction.put(self.thread_key, thread, transaction.now + self.session.retention)

    def save_pins(self, transaction: Transaction, thread: Thread, pins: list[Pin]) -> None:
        thread.pinned = transaction.now if pins else 0
        if pins:
            transaction.put(self.thread_key, Pins(pins), transaction.now + min(DAY, self.session.retention))
        else:
            transaction.delete(Pins, self.thread_key)


def _unused_copy(like: Session) -> Session:
    session = Session(like.id, like.created, like.updated, like.retention, like.key, like.team)
    session.threads, session.has_tools, session.heads = like.threads, like.has_tools, dict(like.heads)
    return session


class SessionResolver(Struct, frozen=True):
    """All that is known of a request before the store is asked."""

    caller: Caller
    stated: StatedId | None
    fresh_id: str
    retention: float
    conversation: Conversation
    fingerprint: Fingerprint
    continuation: Continuation | None = None
    rewrites_digest: str = ""
    """Stands for the policies that rewrite. A new thread begins with it as its `configuration`."""

    @property
    def is_opening(self) -> bool:
        """Whether it has no id and no turn to be found by, so that `resolve` need not ask the store."""
        return not (self.stated or self.continuation or self.fingerprint.reply or self.fingerprint.suffixes())

    @property
    def _is_inferred(self) -> bool:
        return not (self.stated or self.continuation or self.conversation.partial)

    def opening(self, now: float) -> ResolvedSession:
        session = self._new_session(self.fresh_id, now)
        thread = self._new_thread(session, None)
        thread.head, thread.requests = self.fingerprint.head, 1
        session.heads[thread.head] = thread.number
        return ResolvedSession(session, thread, self.caller.own(""), is_new=True, is_inferred=self._is_inferred)

    def resolve(self, transaction: Transaction) -> ResolvedSession:
        stated = resolve_parent(transaction, self.stated, self.retention) if self.stated else None
        scope = f"session {stated}" if stated else self.caller.own("")
        match = self._continued(transaction, stated)
        session = transaction.get(Session, stated) if stated else None
        if match is None and session is not None:
            match = self._extended(transaction, session)
        if match is None and not self.conversation.partial and (session or not stated):
            match = find_thread(transaction, scope, self.fingerprint)
        if self._is_inferred:
            return self._join(transaction, match)
        return self._place(transaction, match, scope, stated, session)

    def resolve_if_certain(self, transaction: Transaction) -> ResolvedSession | None:
        """None, with nothing written, if a reply that is not filed yet could fit the request better."""
        if not self._is_inferred:
            return self.resolve(transaction)
        match = find_thread(transaction, self.caller.own(""), self.fingerprint)
        is_certain = match and match.is_exact and not (match.branch or match.doubtful)
        return self._join(transaction, match) if is_certain else None

    def resolve_quoted(self, search: QuoteSearch, transaction: Transaction) -> ResolvedSession:
        """For a request that `resolve` found no place for."""
        return self._join(transaction, search.run(transaction, self.caller.own("")))

    def _join(self, transaction: Transaction, inferred: Match | None) -> ResolvedSession:
        match = self._unless_stranger(transaction, inferred)
        if match is None:
            return self.opening(transaction.now)
        return self._place(transaction, match, self.caller.own(""), None, None)

    def _place(
        self, transaction: Transaction, match: Match | None, scope: str, stated: str | None, session: Session | None
    ) -> ResolvedSession:
        session_id = stated or (match.session if match else self.fresh_id)
        session = session or transaction.get(Session, session_id) or self._new_session(session_id, transaction.now)
        session.retention = self.retention
        if match and match.is_side_call:
            match = None
        elif match and match.branch:
            match = self._extended(transaction, session) or match

        pins = (
            transaction.get(Pins, thread_key(session.id, match.thread.number))
            if match and match.thread.pinned
            else None
        )
        thread = match.thread if match and not match.branch else self._new_thread(session, match)
        repeat = thread.head == self.fingerprint.head
        seen = len(self.conversation.messages) if repeat else match.seen if match else 0
        resolved = ResolvedSession(
            session=session,
            thread=thread,
            scope=scope,
            pins=pins.pins if pins else [],
            seen=seen,
            repeat=repeat,
            extends=bool(match and self.fingerprint.at(seen) == match.thread.head) or self.conversation.partial,
            left_head=thread.head,
            is_inferred=self._is_inferred,
            is_joined=self._is_inferred or match is not None,
            carries_reply=bool(match and self.fingerprint.reply and not match.is_quoted),
            quotes_reply=bool(match and match.is_quoted),
        )
        if pins and thread.pinned < transaction.now - min(_PIN_REFRESH, self.retention / 2):
            resolved.save_pins(transaction, thread, pins.pins)
        was_stopped = session.thread_stop
        # A message that has grown is no new word from a person, so it lifts no stop.
        self._advance(session, thread, len(self.conversation.messages) if match and match.is_quoted else seen)
        resolved.save_thread(transaction, thread)
        # A known thread is found by its old head until the request's next transaction moves that.
        if not resolved.left_head or not session.events or session.thread_stop != was_stopped:
            resolved.move_head(session)
            save_session(transaction, session)
        return resolved

    def reread(self, transaction: Transaction, resolved: ResolvedSession) -> ResolvedSession:
        """The same place, as it is after an operator may have resumed the session."""
        session, thread = resolved.read(transaction)
        seen = len(self.conversation.messages)
        self._advance(session, thread, seen)
        resolved.save_thread(transaction, thread)
        pins = transaction.get(Pins, resolved.thread_key)
        return replace(
            resolved, session=session, thread=thread, pins=pins.pins if pins else [], seen=seen, is_new=False
        )

    def _unless_stranger(self, transaction: Transaction, match: Match | None) -> Match | None:
        if match is None or match.doubtful is None:
            return match
        link, session = match.doubtful, transaction.get(Session, match.session)
        own = self._extended(transaction, session) if session and match.branch else None
        if own and own.seen > match.seen:
            match = replace(own, is_quoted=match.is_quoted)
            if own.thread.head != self.fingerprint.head:
                return match
        return match if self._may_reuse(transaction, match, link) else None

    def _may_reuse(self, transaction: Transaction, match: Match, link: Link) -> bool:
        """Counts one more request that goes on from a reply that was continued before, and says if it still joins."""
        thread, is_late = match.thread, link.depth > _LONGEST_EXAMPLE
        is_repeat = thread.head == self.fingerprint.head
        # A client must not get a new budget by trying again.
        if is_repeat and (thread.stop or thread.unanswered or is_late):
            return True
        has_grown_twice = match.is_quoted and not match.is_side_call and link.depth > 1
        if (is_late or has_grown_twice) and thread.stop and thread.requests == link.depth + 1:
            return True
        key = f"{link.request}:{int(match.is_side_call)}:{thread_key(link.session, link.thread)}"
        used = transaction.get(Reuse, key) or Reuse()
        if is_repeat:
            used.repeats += 1
        else:
            used.rewinds += 1
        if used.repeats > _EARLY_REPEATS or used.rewinds > (_LATE_REWINDS if is_late else _EARLY_REWINDS):
            return False
        transaction.put(key, used, transaction.now + self.retention)
        return True

    def _continued(self, transaction: Transaction, stated: str | None) -> Match | None:
        known = self.continuation
        if known is None or (stated or known.session) != known.session:
            return None
        thread = transaction.get(Thread, thread_key(known.session, known.thread))
        if thread is None:
            return None
        branch = known.request != "" and thread.head not in (known.request, self.fingerprint.head)
        unsent = sum(item < len(known.unsent) for item in self.conversation.items)
        return Match(known.session, thread, unsent, branch)

    def _extended(self, transaction: Transaction, session: Session) -> Match | None:
        """The thread whose latest request this one repeats or extends."""
        for length in range(len(self.conversation.messages), 0, -1):
            if number := session.heads.get(self.fingerprint.at(length)):
                thread = transaction.get(Thread, thread_key(session.id, number))
                return Match(session.id, thread, length) if thread else None
        return None

    def _new_session(self, session_id: str, now: float) -> Session:
        return Session(session_id, now, now, self.retention, self.caller.key, self.caller.team)

    def _new_thread(self, session: Session, origin: Match | None) -> Thread:
        session.threads += 1
        if origin is not None:
            return replace(
                origin.thread,
                number=session.threads,
                head="",
                pinned=0,
                stop=None,
                stops_in_a_row=0,
                stops_unanswered=0,
            )
        has_tools = bool(self.conversation.toolset.tokens)
        first = session.threads == 1 or (has_tools and not session.has_tools) or self.conversation.follows_summary
        session.has_tools |= has_tools
        return Thread(
            session.threads,
            first=first,
            resumes=session.resumes,
            configuration=self.rewrites_digest,
            canned=self.fingerprint.canned(),
        )

    def _advance(self, session: Session, thread: Thread, seen: int) -> None:
        thread.requests += thread.head != self.fingerprint.head
        thread.head, thread.unanswered = self.fingerprint.head, False
        resumed = thread.resumes < session.resumes
        if resumed:
            thread.resumes, thread.since_resume, thread.stops_unanswered = session.resumes, 0, 0
            session.unanswered_stops = 0
        elif thread.since_resume is not None:
            thread.since_resume += sum(step.result.index >= seen for step in self.conversation.steps if step.result)
        fresh = self.conversation.messages[max(seen, self.fingerprint.reply.stop) :]
        if resumed or any(message.kind in ("task", "user") for message in fresh):
            thread.stop, thread.stops_in_a_row = None, 0
            if thread.first:
                session.thread_stop = None


def resolve_parent(transaction: Transaction, stated: StatedId, retention: float) -> str:
    """A sub-agent names only its own parent, which may be a sub-agent too."""
    if not stated.child:
        return stated.session
    grandparent = transaction.get(Parent, stated.session)
    session = grandparent.session if grandparent else stated.session
    transaction.put(stated.child, Parent(session), transaction.now + retention)
    return session
