from types import SimpleNamespace

import pytest

from scale_tsne._run.shell.app import main


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Calls the command line in this process, in an empty folder.

    Text is split at spaces; a list is not.
    """
    monkeypatch.chdir(tmp_path)

    def cli(*arguments, status=0):
        words = [
            word
            for part in arguments
            for word in (part.split() if isinstance(part, str) else map(str, part))
        ]
        with pytest.raises(SystemExit) as end:
            main(words)
        printed = capsys.readouterr()
        assert end.value.code == status, printed.err
        return SimpleNamespace(out=printed.out, err=printed.err)

    return cli
