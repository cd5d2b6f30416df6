import re

from pydantic import Field

from checkrein import Call, Policy, Reply, Retry

# At the margin, so that the answers in two branches of an `if` are not taken for two.
_ANSWER_IN_CODE = re.compile(r"^final_answer\(", re.MULTILINE)


class FinalAnswer(Policy):
    """Ask the model again when a reply has several final answers, or one beside other calls.

    Frameworks disagree on such a reply: some take the first answer, some the last, and some skip the other calls.
    """

    retries: int = Field(default=2, ge=0, le=10)
    """How often to ask again, before the last reply goes to the agent as it is."""

    def watches(self, call: Call) -> bool:
        if call.attempt >= self.retries:
            return False
        if call.tools:
            return any(tool.finishes for tool in call.tools)
        # An agent that acts in code is told of its tools in the system prompt.
        return any(
            message.kind == "system" and "final_answer(" in message.text for message in call.history.messages[:2]
        )

    def after_call(self, call: Call, reply: Reply) -> Retry | None:
        answers = [made for made in reply.calls if made.finishes]
        if not answers:
            return None
        if len(reply.calls) == 1:
            in_code = 0 if answers[0].id else len(_ANSWER_IN_CODE.findall(answers[0].arguments))
            return _merge(in_code, "final_answer") if in_code > 1 else None
        name = answers[0].name
        if len(answers) == len(reply.calls):
            return _merge(len(answers), name)
        return Retry(
            f"It gave a final answer beside other calls. Make the other calls first, without {name}, and answer when"
            f" you have their results. If you don't need them, call {name} alone, exactly once.",
            or_pass=True,
        )


def _merge(answers: int, name: str) -> Retry:
    return Retry(f"It gave {answers} final answers. Merge them, and call {name} exactly once.", or_pass=True)
