import pytest

from rollbook.cli.main import main


@pytest.fixture
def audit(tmp_path, monkeypatch, capfd):
    """Runs `rollbook audit` in a folder that has no project, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        returned = main(["audit", *map(str, arguments)])
        printed = capfd.readouterr()
        assert returned == status, printed
        return printed

    return run
