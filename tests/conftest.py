import asyncio
import compileall
import gc
import logging
import os
import signal
import uuid
from contextlib import ExitStack

import pytest

import rollbook.engine.backends.torch  # noqa: F401  It tunes OpenMP, which works only before torch is imported.
from rollbook.engine.sandbox.bubblewrap import Bubblewrap
from rollbook.infra.log.opening import open_log
from rollbook.schemas.config import Config
from rollbook.schemas.config_file import PINS_VARIABLES
from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.sections.sandbox import SandboxConfig
from tests.support import tiny_tokenizer
from tests.support.needs import unavailable
from tests.support.project import PAGES, Project, write_case
from tests.support.scripted import MODEL, ScriptedModel
from tests.support.shared_broker import shared_broker
from tests.support.training import Gym

for variable in PINS_VARIABLES:  # a developer's own pins would judge every test
    os.environ.pop(variable, None)

# A shell's background job ignores Ctrl-C, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


gc.set_threshold(20_000)  # as the command line does

_AFTER_THE_LAST_TEST = ExitStack()


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        return
    # Where PYTHONDONTWRITEBYTECODE is set, every process that a test starts would compile the package again.
    compileall.compile_dir(config.rootpath / "rollbook", quiet=2)
    if config.getoption("numprocesses", None):  # its workers have a core each at best
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish():
    logging.disable()  # a command's handler may still have its test's stderr
    _AFTER_THE_LAST_TEST.close()  # it waits for other workers, which no test's time limit should count


@pytest.fixture(scope="session")
def broker(tmp_path_factory, pytestconfig):
    own = tmp_path_factory.getbasetemp()
    folder = own.parent if hasattr(pytestconfig, "workerinput") else own
    return _AFTER_THE_LAST_TEST.enter_context(shared_broker(folder))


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
