import shlex
import sys

import pytest

from csls_rerank.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, and gives what it printed, or its error."""
    monkeypatch.chdir(tmp_path)

    def run(line, fails=False):
        monkeypatch.setattr(sys, "argv", ["csls-rerank", *shlex.split(line)])
        with pytest.raises(SystemExit) as exit_:
            main()
        out, err = capsys.readouterr()
        assert bool(exit_.value.code) == fails, err
        return err if fails else out

    return run
