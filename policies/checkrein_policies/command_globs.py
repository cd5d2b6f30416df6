"""Compares a simple command with a glob.

A rule that allows must fit as it is written. One that holds a command back also fits the other ways to write it:

    git push *            git -C app push, git $ACTION
    git push --force*     git push origin main --force
    rm -rf *              rm -fr x, rm -r -f x, rm x -rf
"""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from checkrein import ShellCommand

# Longer ones are words, as in `find -delete`.
_SHORT_OPTIONS = re.compile(r"-([A-Za-z]{1,4})\*?")
_MOST_LEADING_WORDS = 32


def fits_as_written(command: ShellCommand, glob: str) -> bool:
    return _fits(command.words, glob) or _fits([command.program, *command.words[1:]], glob)


def may_fit(command: ShellCommand, glob: str) -> bool:
    if fits_as_written(command, glob):
        return True
    wanted = glob.split()
    options = [word for word in wanted if word.startswith("-")]
    others = " ".join(
        [*(word for word in wanted if word not in options), *(["*"] if wanted[-1:] == options[-1:] else [])]
    )
    has_options = glob.endswith("*") and all(_has_option(command.words, option) for option in options)
    for arguments in _past_leading_options(command.words[1:]):
        words = [command.program, *arguments]
        if _fits(words, glob) or _is_left_to_a_variable(words, wanted):
            return True
        if has_options and _fits([word for word in words if not word.startswith("-")], others):
            return True
    return False


def _fits(words: Sequence[str], glob: str) -> bool:
    text = " ".join(words)
    return fnmatchcase(text, glob) or fnmatchcase(f"{text} ", glob)


def _past_leading_options(arguments: Sequence[str]) -> Iterator[Sequence[str]]:
    """The arguments from each word that may be the subcommand. Any option may or may not take a value."""
    may_be_value = False
    for at, word in enumerate(arguments[:_MOST_LEADING_WORDS]):
        if not (may_be_value and len(arguments[at - 1]) == 2 and word.startswith("$")):  # As in `git -C $DIR`.
            yield arguments[at:]
        if not (word.startswith("-") or may_be_value):
            return
        may_be_value = word.startswith("-") and "=" not in word and not _is_cluster(word)


def _is_cluster(word: str) -> bool:
    return len(word) > 2 and _SHORT_OPTIONS.fullmatch(word) is not None


def _has_option(words: Sequence[str], option: str) -> bool:
    if any(fnmatchcase(word, option) for word in words):
        return True
    letters = {letter for word in words if (given := _SHORT_OPTIONS.fullmatch(word)) for letter in given[1]}
    return (wanted := _SHORT_OPTIONS.fullmatch(option)) is not None and set(wanted[1]) <= letters


def _is_left_to_a_variable(words: Sequence[str], wanted: Sequence[str]) -> bool:
    """Whether the first word that differs from the glob's is only known when the command runs."""
    for word, glob in zip(words, wanted, strict=False):
        if not fnmatchcase(word, glob):
            return word.startswith(("$", "`")) and not glob.startswith("-")
        if glob == "*":
            break
    return False
