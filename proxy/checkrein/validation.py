"""The base of every section of the settings, and one-line errors for them. No value is quoted: it may be a key."""

import difflib
import typing
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator


def as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _check_glob(glob: str) -> str:
    """A selector that fits nothing would leave its policy off."""
    if not glob.strip():
        raise ValueError("is empty, so it fits nothing. Give a name, or remove the key")
    if "," in glob:
        raise ValueError("has a comma, so it would be read as one name. Write a list, like [a, b]")
    return glob


Globs = Annotated[list[Annotated[str, AfterValidator(_check_glob)]], BeforeValidator(as_list), Field(min_length=1)]


class Section(BaseModel):
    """A group of settings. It is frozen, and refuses keys that it doesn't know."""

    model_config = ConfigDict(
        extra="forbid",
        use_attribute_docstrings=True,
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_section(cls, value: object) -> object:
        """A section whose lines are all commented out reads as null."""
        return {} if value is None else value


def suggest(word: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    if close := difflib.get_close_matches(unicodedata.normalize("NFKC", word).lower(), choices, 1):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(choices)}." if choices else "Remove it."


def describe_validation_error(error: ValidationError, model: type[BaseModel], also_known: Iterable[str] = ()) -> str:
    # A misspelt key also makes the right one missing, and is the better thing to say.
    first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    path = first["loc"]
    if first["type"] == "extra_forbidden":
        known = [*_fields(model, path[:-1]), *(() if path[:-1] else also_known)]
        return f'{describe_place(path[:-1])}unknown setting "{path[-1]}". {suggest(str(path[-1]), known)}'
    if first["type"] == "missing":
        return f'{describe_place(path[:-1])}the setting "{path[-1]}" is missing. Add it.'
    message = first["msg"].removeprefix("Value error, ").removeprefix("Input ").rstrip(".")
    if first["type"] in ("model_type", "dict_type"):
        message = "is empty; fill it in or remove it" if first["input"] is None else "should be a map of settings"
    return f"{describe_place(path)}{message}."


def describe_place(path: Sequence[int | str]) -> str:
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)
    return f"{place.lstrip('.')}: " if place else ""


def section_of(annotation: object) -> type[BaseModel] | None:
    """The model inside an annotation such as `list[Model] | None`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next((found for inner in typing.get_args(annotation) if (found := section_of(inner))), None)


def _fields(model: type[BaseModel], path: Sequence[int | str]) -> list[str]:
    for part in path:
        if isinstance(part, str) and part in model.model_fields:
            model = section_of(model.model_fields[part].annotation) or model
    return [field.alias or name for name, field in model.model_fields.items()]
