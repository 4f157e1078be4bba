"""`gym env start` and `gym eval run` in one lasting process, so that a collection can be measured without start-up.

It runs under NeMo Gym's Python, in a folder with `gym.json`. For each NAME on standard input it collects
NAME.jsonl into NAME.rollouts.jsonl, and then makes NAME.done. Tested with nemo-gym 0.7.0.
"""

import asyncio
import sys
from pathlib import Path

from nemo_gym.cli import env
from nemo_gym.global_config import GlobalConfigDictParserConfig
from nemo_gym.rollout_collection import RolloutCollectionConfig, RolloutCollectionHelper
from omegaconf import OmegaConf


async def _collect_on_request(in_flight: int) -> None:
    while name := (await asyncio.to_thread(sys.stdin.readline)).strip():
        config = RolloutCollectionConfig(
            agent_name="reader",
            input_jsonl_fpath=f"{name}.jsonl",
            output_jsonl_fpath=f"{name}.rollouts.jsonl",
            num_samples_in_parallel=in_flight,
            # These three are cheaper than its defaults, and a trainer needs no more.
            max_resident_rollout_tasks=2 * in_flight,
            retain_results_in_memory=False,
            disable_aggregation=True,
        )
        await RolloutCollectionHelper().run_from_config(config)
        Path(f"{name}.done").touch()


def main() -> None:
    # No server here uses Ray, whose cluster would listen beyond loopback and ask for the cloud's metadata.
    if not hasattr(env, "initialize_ray"):
        raise SystemExit("This release of NeMo Gym starts Ray in another way, so it cannot be left out")
    env.initialize_ray = lambda: None
    settings = GlobalConfigDictParserConfig(
        initial_global_config_dict=OmegaConf.load("gym.json"), skip_load_from_cli=True, skip_load_from_dotenv=True
    )
    servers = env.RunHelper()
    servers.start(settings)
    try:
        asyncio.run(_collect_on_request(int(sys.argv[1])))
    finally:
        servers.shutdown()


if __name__ == "__main__":
    main()
