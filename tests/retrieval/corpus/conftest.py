import pytest

from rollbook.cli.main import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs `rollbook corpus ...` in a folder without a configuration, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        returned = main(["corpus", *map(str, arguments)])
        printed = capsys.readouterr()
        assert returned == status, printed
        return printed

    return run


@pytest.fixture
def root(tmp_path):
    return tmp_path / "it's a [corpus]"
