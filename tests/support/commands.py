from rollbook.cli.main import main


def run_command(capture, *arguments, status=0):
    """Runs `rollbook` in this process, and gives what was printed."""
    returned = main([*map(str, arguments)])
    printed = capture.readouterr()
    assert returned == status, printed
    return printed
