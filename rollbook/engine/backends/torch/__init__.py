"""The in-process back end: a transformers model with continuous batching and prefix reuse."""

import os

# By default OpenMP's threads spin while they wait for each other, which makes a step several times slower as soon as
# another process wants one of their cores. The setting is read when torch is first imported.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
