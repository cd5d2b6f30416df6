"""Finds the policies that a configuration names, and builds them."""

import functools
import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.metadata import EntryPoint, entry_points
from importlib.resources import files
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError
from ruamel.yaml import YAML

from checkrein.api.policy import Policy
from checkrein.digests import digest
from checkrein.errors import SetupError
from checkrein.plugins.configured import ConfiguredPolicy
from checkrein.plugins.entry import PolicyEntry
from checkrein.validation import describe_validation_error, suggest

GROUP = "checkrein.policies"


@functools.cache
def installed_policies() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name)}


@functools.cache
def ready_made_lists() -> dict[str, list[PolicyEntry]]:
    lists = YAML(typ="safe").load(files(__package__).joinpath("lists.yaml").read_bytes())
    return {name: [PolicyEntry.model_validate(entry) for entry in entries] for name, entries in lists.items()}


def build_policies(entries: Sequence[tuple[str, PolicyEntry]], folder: Path) -> list[ConfiguredPolicy]:
    """Each entry comes with a description of where it was written, for error messages."""
    built: list[ConfiguredPolicy] = []
    for place, entry in _unfolded(entries):
        try:
            built.append(_build(entry, folder, {policy.name for policy in built}))
        except SetupError as error:
            raise SetupError(f"{place}: {error}") from None
    return built


def _unfolded(entries: Sequence[tuple[str, PolicyEntry]]) -> list[tuple[str, PolicyEntry]]:
    """Puts a list's members in its place. An entry that names one, and nothing narrower, changes its settings."""
    unfolded: list[tuple[str, PolicyEntry]] = []
    changeable: dict[str, int] = {}
    earlier: dict[str, int] = {}
    for place, entry in entries:
        place = f"{place} ({entry.use})"
        if entry.use in ready_made_lists():
            for member in _members(place, entry):
                if member.use in earlier and not member.is_narrowed:
                    at = earlier.pop(member.use)
                    unfolded[at] = unfolded[at][0], member.changed(unfolded[at][1].given)
                    continue
                if not member.is_narrowed:
                    changeable[member.use] = len(unfolded)
                unfolded.append((place, member))
        elif entry.use in changeable and not (entry.name or entry.is_narrowed):
            at = changeable.pop(entry.use)
            unfolded[at] = place, unfolded[at][1].changed(entry.given)
        else:
            if not (entry.name or entry.is_narrowed):
                earlier.setdefault(entry.use, len(unfolded))
            unfolded.append((place, entry))
    return unfolded


def _members(place: str, entry: PolicyEntry) -> list[PolicyEntry]:
    if extra := next(iter(entry.model_extra or ()), "name" if entry.name else None):
        raise SetupError(f'{place}: a list has no setting "{extra}". To change one of its policies, name it next.')
    shared = {name: value for name, value in entry.given.items() if name != "use"}
    members = [member.changed(shared) for member in ready_made_lists()[entry.use]]
    return [member.in_holdout_group(entry.use) for member in members] if "holdout" in shared else members


def _build(entry: PolicyEntry, folder: Path, taken: set[str]) -> ConfiguredPolicy:
    kind = load_class(entry.use, folder)
    own = dict(entry.model_extra or {})
    if "holdout" in kind.model_fields and "holdout" in entry.model_fields_set:
        own["holdout"] = entry.holdout
        entry = PolicyEntry.model_validate({name: value for name, value in entry.given.items() if name != "holdout"})
    if clash := min(kind.model_fields.keys() & PolicyEntry.model_fields.keys() - {"holdout"}, default=None):
        raise SetupError(f'{kind.__name__} has a setting "{clash}", which every policy takes already. Rename it.')
    if entry.name in taken:
        raise SetupError(f'another policy is named "{entry.name}" too. Give each its own name.')
    for setting, value in own.items():
        field = kind.model_fields.get(setting)
        # pydantic would read `true` as 1.
        if isinstance(value, bool) and field and field.annotation in (int, float, int | None, float | None):
            raise SetupError(f"{setting}: should be a number.")
    labels = (f"{entry.use}#{number}" if number > 1 else entry.use for number in range(1, len(taken) + 2))
    name = entry.name or next(label for label in labels if label not in taken)
    entry = _with_valid_holdout(entry).in_holdout_group(name)
    try:
        built = ConfiguredPolicy(kind(**own), name, entry)
    except ValidationError as error:
        raise SetupError(describe_validation_error(error, kind, PolicyEntry.model_fields)) from None
    except Exception as error:
        raise SetupError(f"it can't be set up: {_describe(error)}. Fix the policy.") from None
    if built.limits and (empty := next((setting for setting, value in own.items() if value is None), None)):
        raise SetupError(f"{empty}: is empty, so it would limit nothing. Give it a value, or remove the key.")
    if built.limits and entry.holdout:
        raise SetupError("holdout: the sessions that are held out would have no limit. Remove it, or use `shadow`.")
    if built.has("find_secrets") and entry.holdout:
        raise SetupError("holdout: the sessions that are held out would send their secrets. Remove it.")
    return built


def _with_valid_holdout(entry: PolicyEntry) -> PolicyEntry:
    if "holdout" not in entry.model_fields_set:
        return entry
    try:
        share = TypeAdapter(Annotated[float, Field(ge=0, lt=1)]).validate_python(entry.holdout)
    except ValidationError:
        raise SetupError("holdout: should be a share of sessions from 0 to under 1, such as 0.2.") from None
    return entry.model_copy(update={"holdout": share})


def load_class(use: str, folder: Path) -> type[Policy]:
    source, colon, name = use.rpartition(":")
    if not colon and use not in installed_policies():
        if use.endswith(".py"):
            raise SetupError(f"name the class too, like {use}:MyPolicy.")
        raise SetupError(f"no such policy. {suggest(use, [*installed_policies(), *ready_made_lists()])}")
    if source.endswith(".py") and not (folder / source).is_file():
        raise SetupError(f"there is no file {folder / source}. Put it beside the configuration.")
    try:
        if colon:
            module = _load_file(folder / source) if source.endswith(".py") else vars(importlib.import_module(source))
        else:
            module = {name: installed_policies()[use].load()}
    except Exception as error:
        raise SetupError(f"it can't be imported: {_describe(error)}. Install or fix it.") from None
    policies = {key: kind for key, kind in module.items() if isinstance(kind, type) and issubclass(kind, Policy)}
    if name not in policies:
        hint = "It must subclass checkrein.Policy." if name in module else suggest(name, policies.keys() - {"Policy"})
        raise SetupError(f'"{name}" is not a policy there. {hint}')
    return policies[name]


def _load_file(path: Path) -> dict[str, object]:
    """Runs the source as it is now, so that a reload picks up an edit."""
    source = path.read_bytes()
    name = f"checkrein_file_{digest(str(path.resolve()), source.hex())}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return vars(sys.modules[name])


def _describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"
