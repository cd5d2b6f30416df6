import logging

import pytest
from click.testing import CliRunner

from checkrein.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs a command in this process, and puts back the logging that it sets up."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CHECKREIN_STATE_DIR", str(tmp_path / "state"))
    root, own = logging.getLogger(), logging.getLogger("checkrein")

    def invoke(*arguments, status=0, **options):
        before = root.handlers[:], root.level, own.level
        try:
            result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **options)
        finally:
            root.handlers[:] = before[0]
            root.setLevel(before[1])
            own.setLevel(before[2])
        assert result.exit_code == status, result.output
        return result

    return invoke
