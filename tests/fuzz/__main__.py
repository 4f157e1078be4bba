"""python -m tests.fuzz TARGET [SECONDS], with atheris installed. An input that fails is left in the current folder."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

import atheris

name, seconds = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else 180
with atheris.instrument_imports(include=["rollbook"]):
    target = import_module(f"tests.fuzz.targets.{name}")

corpus = tempfile.mkdtemp(prefix=f"fuzz-{name}-")
for number, seed in enumerate(target.seeds()):
    Path(corpus, str(number)).write_bytes(seed)
limits = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024", "-max_len=8192", "-print_final_stats=1"]
atheris.Setup([sys.argv[0], corpus, *limits], target.read)
atheris.Fuzz()
