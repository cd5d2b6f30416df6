from pydantic import Field

from checkrein import Call, Policy, Reply, Retry


class FinalAnswer(Policy):
    """Ask the model again when a reply has several final answers, or one beside other calls.

    Frameworks disagree on such a reply: some take the first answer, some the last, and some skip the other calls.
    """

    retries: int = Field(default=2, ge=0, le=10)
    """How often to ask again, before the last reply goes to the agent as it is."""

    def watches(self, call: Call) -> bool:
        return call.attempt < self.retries and any(tool.finishes for tool in call.tools)

    def after_call(self, call: Call, reply: Reply) -> Retry | None:
        answers = [made for made in reply.calls if made.finishes]
        if not answers or len(reply.calls) == 1:
            return None
        name = answers[0].name
        if len(answers) == len(reply.calls):
            return Retry(f"It gave {len(answers)} final answers. Merge them, and call {name} exactly once.")
        return Retry(
            f"It gave a final answer beside other calls. Make the other calls first, without {name}, and answer when"
            f" you have their results. If you don't need them, call {name} alone, exactly once."
        )
