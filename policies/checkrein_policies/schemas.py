"""Checks a value against a JSON Schema that the agent wrote: within a time limit, and with no network."""

import functools
import json
import math
import re
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from itertools import islice
from typing import Any

import regex
from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator, ValidationError, validators
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from referencing import Registry

_MOST_FAULTS = 5
_LONGEST_FAULT = 400
_LONGEST_CACHED = 32 << 10
_MOST_REPEATS = 100_000
_LEAST_COUNT = re.compile(r"\{(\d+)")

_deadline: ContextVar[float] = ContextVar("deadline")

Keyword = Callable[[Any, Any, Any, Any], Any]


class UnusableSchema(Exception):
    """The schema is invalid, refers to a document elsewhere, or takes too long."""


def faults(schema: dict[str, Any], value: object, deadline: float) -> list[str]:
    """What is wrong with the value, each with its place. `deadline` is on the clock of `time.monotonic`."""
    _deadline.set(deadline)
    try:
        text = json.dumps(schema)
        validator = (_cached_validator if len(text) <= _LONGEST_CACHED else _validator)(text)
        if validator is not None:
            return [_describe(error) for error in islice(validator.iter_errors(value), _MOST_FAULTS)]  # type: ignore[arg-type]
    except Exception as error:  # jsonschema raises whatever a strange schema happens to cause.
        raise UnusableSchema from error
    raise UnusableSchema


def _describe(error: ValidationError) -> str:
    error = best_match([error])
    message = error.message
    if len(message) > _LONGEST_FAULT:  # It begins with the value, and ends with the rule.
        message = f"{message[: _LONGEST_FAULT // 4]} … {message[-3 * _LONGEST_FAULT // 4 :]}"
    place = error.json_path.removeprefix("$").removeprefix(".")[:_LONGEST_FAULT]
    return f"{place}: {message}" if place else message


def _validator(text: str) -> Validator | None:
    if '"unevaluatedProperties"' in text and '"patternProperties"' in text:
        return None  # jsonschema would run those patterns itself, with no time limit.
    declared = validators.validator_for(json.loads(text), Draft202012Validator)
    # At each `$schema`, jsonschema goes back to its own class for that draft, which has no time limit.
    schema = json.loads(
        text, object_hook=lambda keys: {k: v for k, v in keys.items() if k != "$schema" or not isinstance(v, str)}
    )
    # Few tools say which draft they mean.
    for draft in (declared, Draft7Validator, Draft4Validator):
        if draft(draft.META_SCHEMA).is_valid(schema):
            # Given a registry, it fetches no `$ref`.
            return _bounded(draft)(schema, registry=Registry())
    return None


_cached_validator = functools.lru_cache(256)(_validator)


@functools.cache
def _bounded(draft: type[Validator]) -> Callable[..., Validator]:
    keywords = {**draft.VALIDATORS, "pattern": _pattern, "patternProperties": _pattern_properties}
    keywords["additionalProperties"] = functools.partial(_additional_properties, keywords["additionalProperties"])
    made: type[Validator] = validators.extend(draft, {name: _timed(check) for name, check in keywords.items()})  # type: ignore[no-untyped-call]
    return made


def _seconds_left() -> float:
    left = _deadline.get() - time.monotonic()
    if left <= 0:
        raise TimeoutError
    return left


def _timed(keyword: Keyword) -> Keyword:
    def check(validator: Any, rule: Any, value: Any, schema: Any) -> Any:
        _seconds_left()
        # `nullable` is OpenAPI's word, and Gemini's tools use it.
        return None if value is None and schema.get("nullable") is True else keyword(validator, rule, value, schema)

    return check


def _matches(pattern: str, text: str) -> bool:
    # Compiling writes counted repeats out in full, and has no time limit.
    if math.prod(int(count) or 1 for count in _LEAST_COUNT.findall(pattern)) > _MOST_REPEATS and _nests(pattern):
        raise OverflowError
    return bool(regex.search(pattern, text, concurrent=True, timeout=_seconds_left()))


def _nests(pattern: str) -> bool:
    """Whether its counts may multiply, or one of them is too large by itself."""
    return bool(re.search(r"[)}]\s*\{\d|\{\d{6}", pattern))


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, rules: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    for pattern, rule in rules.items() if isinstance(value, dict) else ():
        for name, member in value.items():
            if _matches(pattern, name):
                yield from validator.descend(member, rule, path=name, schema_path=pattern)


def _additional_properties(usual: Keyword, validator: Any, rule: Any, value: Any, schema: Any) -> Any:
    if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
        value = {name: member for name, member in value.items() if not any(_matches(p, name) for p in patterns)}
    return usual(validator, rule, value, {"properties": schema.get("properties", {})})
