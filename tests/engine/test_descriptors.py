import resource

from rollbook.engine.stage import open_stage
from rollbook.schemas.config import Config


async def test_a_worker_without_a_sandbox_may_open_a_connection_for_each_of_thousands_of_calls(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(1024, before[1] - 1), before[1]))
    try:
        async with open_stage(Config(home=tmp_path)):
            assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] == before[1]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)
