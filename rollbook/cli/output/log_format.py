"""How a server's process words its log. It is light, for the parent of the process that runs the roles."""

import logging
import sys
from argparse import Namespace

from rollbook.infra.structured_logs import log_as_json, logs_are_json


def choose_log_format(arguments: Namespace, configured: str = "text") -> None:
    if (getattr(arguments, "log_format", None) or configured) == "json":
        log_as_json()


def report_error(message: object) -> None:
    """The last words of a command that fails."""
    if logs_are_json():
        logging.getLogger("rollbook").error("%s", message)
    else:
        print(f"error: {message}", file=sys.stderr)
