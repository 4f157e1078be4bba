"""What sets each kind of model back end apart."""

from typing import NamedTuple


class BackendKind(NamedTuple):
    driver: str  # the module with its `DRIVER`, which `engine/backends/drivers.py` describes
    reads: tuple[str, ...]  # of those keys of `model` that not all kinds read
    extra: str | None = None  # that installs it
    in_process: bool = False  # so it may be what has killed a worker
    holds_weights: bool = False  # the worker itself reads the model's files
    always_raw: bool = False  # so its logprobs can be vetted before it starts
    routed_experts: bool = False


BACKENDS = {
    "torch": BackendKind(
        "rollbook.engine.backends.torch.driver",
        reads=("dtype",),
        extra="torch",
        in_process=True,
        holds_weights=True,
        always_raw=True,
    ),
    "vllm": BackendKind(
        "rollbook.engine.backends.vllm.driver",
        reads=("urls", "api_key_env", "request_timeout"),
        extra="vllm",
        routed_experts=True,
    ),
}
USERS_CLASS = BackendKind("rollbook.engine.backends.custom_driver", reads=("request_timeout",), in_process=True)
