"""Reads a configuration file into plain values, however it was saved."""

import codecs
import json
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from checkrein.errors import SetupError

# PyYAML refuses a tab even at the end of a line.
_TRAILING_TAB = re.compile(r"(?m)(?<![ \t])(?= *\t)[ \t]++(?=\r?$)")
_MOST_VALUES = 200_000
_BOMS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


class _Loader(yaml.SafeLoader):
    """YAML 1.2's scalars: `on` is a word, `1e6` is a number, and `12:30` and dates are text."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f'"{key.value}" is given twice', problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag, _pattern, _firsts in [
    ("bool", r"(?:true|True|TRUE|false|False|FALSE)$", "tTfF"),
    ("int", r"[-+]?(?:0|[1-9][\d_]*)$", "-+0123456789"),
    ("float", r"[-+]?(?:(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d{1,2})$", "-+.0123456789"),
]:
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(_pattern), list(_firsts))


def encoding_of(opening: bytes) -> str:
    if found := next((encoding for mark, encoding in _BOMS if opening.startswith(mark)), None):
        return found
    if b"\0" in opening[:2]:
        return "utf-16-be" if opening[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def read_document(path: Path) -> dict[str, Any]:
    try:
        raw = path.read_bytes()
        text = raw.decode(encoding_of(raw))
    except OSError as error:
        raise SetupError(f"{path}: can't be read: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError as error:
        line = raw[: error.start].count(b"\n") + 1
        raise SetupError(f"{path}: line {line}: not UTF-8 text. Save the file as UTF-8.") from None
    try:
        document = _parse(text.rstrip("\x1a"))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f"line {mark.line + 1}: " if mark else ""
        hint = "Indent with spaces." if "'\\t'" in str(error.problem) else "Mend the YAML there."
        if "\xa0" in text:
            line = text.count("\n", 0, text.index("\xa0")) + 1
            hint = f"Line {line} has a no-break space; make it a plain one."
        raise SetupError(f"{path}: {place}{error.problem}. {hint}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise SetupError(f"{path}: not YAML: {str(error).splitlines()[0]}. Mend the file.") from None
    if not isinstance(document, dict | None):
        raise SetupError(f"{path}: the top level must be a map of settings, such as `listen: 127.0.0.1:4141`.")
    return document or {}


def _parse(text: str) -> Any:
    # In `{key: ${NAME}}`, YAML would take the reference's braces for its own.
    references: list[str] = []

    def hide(found: re.Match[str]) -> str:
        references.append(found[0])
        return f"\ue000{len(references) - 1}\ue001"

    def show(value: Any, depth: int = 0) -> Any:
        if depth > 50 or (budget := left.pop() - 1) < 0:
            raise ValueError("its aliases expand without end")
        left.append(budget)
        if isinstance(value, dict):
            return {show(str(key), depth + 1): show(member, depth + 1) for key, member in value.items()}
        if isinstance(value, list):
            return [show(member, depth + 1) for member in value]
        if isinstance(value, str) and references:
            return re.sub("\ue000(\\d+)\ue001", lambda found: references[int(found[1])], value)
        return value

    left = [_MOST_VALUES]
    if text.lstrip().startswith("{"):
        try:
            return json.loads(text, object_pairs_hook=_without_repeats)  # YAML refuses JSON's tabs.
        except json.JSONDecodeError:
            pass  # YAML's flow style begins the same way, and its parser words the error.
    return show(yaml.load(re.sub(r"\$\{[\w:/.@-]+\}", hide, _TRAILING_TAB.sub("", text)), _Loader))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        raise ValueError(f'"{next(key for key, value in pairs if values[key] is not value)}" is given twice')
    return values
