"""One entry of the configuration's `policies`."""

from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, PrivateAttr, SkipValidation

from checkrein.api.durations import Duration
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
    hook_timeout: Duration | None = Field(default=None, gt=0)
    """How long each of its hooks may take, after which `on_error` decides. Default: the policy's own."""
    # The loader validates this once it knows the class, which may have a setting of its own by this name.
    holdout: SkipValidation[float] = 0
    """The share of sessions, from 0 to under 1, that run without it, for comparison. Not for a budget."""

    _holdout_group: str | None = PrivateAttr(default=None)

    @property
    def holdout_group(self) -> str:
        """The name under which sessions are held out: that of the list that has the `holdout`, else the policy's."""
        return self._holdout_group or self.name or self.use

    @property
    def given(self) -> dict[str, Any]:
        """The settings that were written, with the policy's own."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def in_holdout_group(self, name: str) -> Self:
        """A copy with that `holdout_group`, unless it is in a list's group already."""
        copy = self.model_copy()
        copy._holdout_group = self._holdout_group or name
        return copy

    def changed(self, settings: dict[str, Any]) -> Self:
        """A copy with these settings. With a `holdout` of its own, it leaves its list's group."""
        copy = self.model_validate(self.given | settings)
        copy._holdout_group = None if "holdout" in settings else self._holdout_group
        return copy

    @property
    def is_narrowed(self) -> bool:
        """Whether there are calls that it doesn't act on."""
        return bool(self.models or self.keys or self.teams or self.shadow)
