from fnmatch import fnmatchcase
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from checkrein import Policy, Refuse

Globs = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Models(Policy):
    """Refuse the models that a caller may not use, judged after aliases, downgrades and fallbacks."""

    allow: Globs | None = None
    """Globs for the only models that may be called. Default: all that are not denied."""
    deny: Globs = Field(default=[])
    """Globs for models that may not be called, with or without a prefix such as `openai/`. It wins over `allow`."""

    @model_validator(mode="after")
    def _lists_something(self) -> Self:
        if self.allow is None and not self.deny:
            raise ValueError("it refuses nothing. Give `allow` or `deny`")
        return self

    def check_model(self, model: str) -> Refuse | None:
        name = model.strip().lower()
        is_denied = any(fnmatchcase(spelling, glob.lower()) for spelling in _spellings(name) for glob in self.deny)
        is_allowed = self.allow is None or any(fnmatchcase(name, glob.lower()) for glob in self.allow)
        # With no name, the server chooses the model, which may be any.
        if name and is_allowed and not is_denied:
            return None
        choices = f" Allowed: {', '.join(self.allow)}." if self.allow and not is_denied else ""
        what = f'The model "{model}"' if name else "A request that names no model"
        return Refuse("model_not_allowed", f"{what} is not allowed for this caller.{choices}")


def _spellings(name: str) -> set[str]:
    """The name, and the name without each prefix and suffix that gateways add: `us.anthropic.claude-x`, `a/b:nitro`."""
    starts = [0, *(at + 1 for at, character in enumerate(name) if character in "/.:")]
    return {
        spelling for at in starts for spelling in (name[at:], name[at:].partition(":")[0], name[at:].partition("@")[0])
    }
