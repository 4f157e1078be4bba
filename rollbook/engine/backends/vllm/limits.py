"""What vLLM 0.32 takes, and how long it may take to answer."""

PROBE_SECONDS = 15.0  # for a request that is no work
IDLE_SECONDS = 5.0  # after which it closes a connection

DEFAULT_MAX_LOGPROBS = 20
DEFAULT_MAX_STOP_STRINGS = 4
STOP_STRINGS_VARIABLE = "VLLM_MAX_STOP_STRINGS"
AMPLE_STOP_STRINGS = 1024  # the `tags` format has one for each tool, and an agent may add its own

LOWEST_TEMPERATURE = 0.01  # one between 0 and this is raised to it
HIGHEST_TEMPERATURE = 2.0
