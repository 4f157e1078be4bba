import asyncio
import os
import signal
import uuid

import pytest

import rollbook.engine.backends.torch  # noqa: F401  It tunes OpenMP, which works only before torch is imported.
from rollbook.engine.sandbox.bubblewrap import Bubblewrap
from rollbook.infra.log.opening import open_log
from rollbook.schemas.config import Config, SandboxConfig
from rollbook.schemas.config_file import PINS_VARIABLES
from rollbook.schemas.errors import ConfigurationError
from tests.support import tiny_tokenizer
from tests.support.broker import kafka_broker
from tests.support.needs import unavailable
from tests.support.project import PAGES, Project, write_case
from tests.support.scripted import MODEL, ScriptedModel
from tests.support.training import Gym

for variable in PINS_VARIABLES:  # a developer's own pins would judge every test
    os.environ.pop(variable, None)

# A shell's background job ignores Ctrl-C, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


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


@pytest.fixture(scope="session")
def bubblewrap():
    try:
        asyncio.run(Bubblewrap.checked(SandboxConfig()))
    except ConfigurationError as error:
        unavailable(str(error))


@pytest.fixture
def model():
    scripted = ScriptedModel()
    yield scripted
    scripted.close()


@pytest.fixture
def project(tmp_path, capfd, model):
    """A project on the embedded log, with the scripted model and a small corpus."""
    folder = tmp_path / "it's a [project]"
    tiny_tokenizer.save(folder / "tokenizer")
    write_case(folder / "corpus", "ferry", PAGES, (1, 2, 3))
    write_case(folder / "corpus", "held-out", PAGES, (1,), split="eval")
    settings = {
        "corpus": "corpus",
        "partitions": 2,
        "search": {"mode": "lexical"},
        "model": {"name": MODEL, "backend": "vllm", "urls": [model.url], "tokenizer": "tokenizer"},
        "agents": {"reader": {"tools": ["search_case", "case_status", "read", "write"]}},
    }
    made = Project(folder, capfd, settings)
    yield made
    made.close()


@pytest.fixture
def either(project, log_settings):
    """The project, once on each log."""
    project.configure(**log_settings)
    return project


@pytest.fixture
def gym(project, model):
    return Gym(project, model)
