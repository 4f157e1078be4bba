import uuid

import pytest

from rollbook.infra.log.opening import open_log
from rollbook.schemas.config import Config
from tests.support.broker import kafka_broker


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    with kafka_broker(tmp_path_factory.mktemp("kafka")) as address:
        yield address


@pytest.fixture
def kafka_settings(broker):
    return {"kafka": {"bootstrap": broker, "prefix": f"test-{uuid.uuid4().hex[:8]}"}}


@pytest.fixture(params=["embedded", pytest.param("kafka", marks=pytest.mark.kafka)])
def log_settings(request):
    """The part of a configuration that chooses a new, empty log. A test that uses it runs on both kinds."""
    return {"partitions": 2, **(request.getfixturevalue("kafka_settings") if request.param == "kafka" else {})}


@pytest.fixture
def log_config(log_settings, tmp_path):
    return Config(home=tmp_path / "home", **log_settings)


@pytest.fixture
async def log(log_config):
    async with open_log(log_config) as log:
        yield log
