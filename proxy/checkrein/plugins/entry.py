"""One entry of the configuration's `policies`."""

from typing import Literal

from pydantic import ConfigDict, Field

from checkrein.validation import Globs, Section


class PolicyEntry(Section):
    """What every policy takes. Its own settings stand beside these."""

    model_config = ConfigDict(extra="allow")

    use: str = Field(min_length=1)
    """An installed policy, `module:Class`, `file.py:Class` beside the configuration, or a ready-made list."""
    name: str | None = Field(default=None, pattern=r"^[ -+\--~]{1,100}$")
    """Its label in metrics, headers and the journal. Default: `use`."""
    shadow: bool = False
    """Record what it would do, and do nothing."""
    models: Globs | None = None
    """Globs for the models that it applies to."""
    keys: Globs | None = None
    """Globs for the callers that it applies to."""
    teams: Globs | None = None
    """Globs for the teams that it applies to."""
    on_error: Literal["fail", "skip"] = "fail"
    """If it crashes: answer 500 and name it, or log, count and go on."""

    @property
    def is_narrowed(self) -> bool:
        """Whether there are calls that it doesn't act on."""
        return bool(self.models or self.keys or self.teams or self.shadow)
