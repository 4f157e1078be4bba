"""Harness checks on verl's console logs. Tested with verl 0.9.1 and Ray 2.61."""

from rollbook.audit.verl.checking import check_log
from rollbook.audit.verl.reading import read_config, read_metrics
from rollbook.audit.verl.settings import static_check

__all__ = ["check_log", "read_config", "read_metrics", "static_check"]
