"""The flags for watching a server."""

import argparse


def _port(text: str) -> int:
    if not (text.isdecimal() and len(text) <= 5 and int(text) < 65536):
        raise argparse.ArgumentTypeError(f"should be from 0 to 65535, not {text!r:.60}")
    return int(text)


def _host(text: str) -> str:
    if not text.strip("[]"):
        raise argparse.ArgumentTypeError("is empty")
    return text


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) <= 86400:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"should be seconds, above 0 and up to a day, not {text!r:.60}")


def add_monitoring(command: argparse.ArgumentParser) -> None:
    """For `serve` and `run`."""
    group = command.add_argument_group("for monitoring, instead of the configured values")
    summary = "serve /metrics, /healthz and /readyz there; 0 picks a free one"
    group.add_argument("--monitoring-port", type=_port, metavar="P", help=summary)
    group.add_argument("--monitoring-host", type=_host, metavar="H", help="default: 127.0.0.1")
    group.add_argument("--log-format", choices=("text", "json"), help="default: text")


def add_status(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print one JSON document; with --watch, one a line")
    summary = "show it again every 2 seconds, or as often as given, until Ctrl-C"
    command.add_argument("--watch", nargs="?", type=_seconds, const=2.0, metavar="SECONDS", help=summary)
