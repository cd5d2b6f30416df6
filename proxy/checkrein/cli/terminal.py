"""Keeps the proxy's output off the terminal while the command of `checkrein run` draws on it."""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from checkrein.config.state import state_folder
from checkrein.errors import SetupError

_OUTPUTS = (1, 2)


def has_terminal() -> bool:
    return any(os.isatty(descriptor) for descriptor in (0, *_OUTPUTS))


def new_log_file(retention: float) -> Path:
    """An empty file that only this user can read. Earlier runs' logs are deleted after `retention` seconds."""
    folder = state_folder() / "logs"
    try:
        folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        folder.mkdir(exist_ok=True, mode=0o700)
        for old in folder.glob("run-*.log"):
            with suppress(FileNotFoundError):  # Another run deleted it first.
                if old.stat().st_mtime < time.time() - retention:
                    old.unlink()
        descriptor, name = tempfile.mkstemp(".log", time.strftime("run-%Y%m%d-%H%M%S-", time.gmtime()), folder)
    except OSError as error:
        raise SetupError(f"Can't write a log in {folder}: {error.strerror}. Set CHECKREIN_STATE_DIR.") from None
    os.close(descriptor)
    return Path(name)


@contextmanager
def output_redirected(path: Path) -> Iterator[None]:
    """Redirects the file descriptors, so that it also catches what a plugin or a library prints."""
    originals = {descriptor: os.dup(descriptor) for descriptor in _OUTPUTS}
    try:
        _flush()
        with path.open("ab") as file:
            for descriptor in _OUTPUTS:
                os.dup2(file.fileno(), descriptor)
        yield
    finally:
        _flush()
        for descriptor, original in originals.items():
            os.dup2(original, descriptor)
            os.close(original)


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
