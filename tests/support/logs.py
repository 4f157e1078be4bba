"""Marks for a long test that takes `either` or `log`, and proves nothing that depends on the log."""

import pytest

embedded_only = pytest.mark.parametrize("log_settings", ["embedded"], indirect=True)
kafka_only = pytest.mark.parametrize("log_settings", [pytest.param("kafka", marks=pytest.mark.kafka)], indirect=True)
