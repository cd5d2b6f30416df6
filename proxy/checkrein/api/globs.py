"""Matches a name against globs."""

import fnmatch
import re
from collections.abc import Callable, Iterable


def glob_matcher(globs: Iterable[str], flags: int = 0) -> Callable[[str], object]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)", flags).match
