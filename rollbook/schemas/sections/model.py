"""The `model` and `sampling` sections."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import (
    Field,
    JsonValue,
    SerializerFunctionWrapHandler,
    StringConstraints,
    field_validator,
    model_serializer,
    model_validator,
)

from rollbook.schemas.sections.backends import BACKENDS, USERS_CLASS, BackendKind
from rollbook.schemas.sections.base import Count, Place, Seconds, Section, known_or_code, names_code

EXTRAS = ("top_logprobs", "routed_experts")  # of `sampling`. Being off is not recorded
OF_THE_DEPLOYMENT = ("urls", "launch", "api_key_env", "request_timeout", "device")  # of `model`. Never recorded

Gpus = Annotated[list[Annotated[int, Field(ge=0, strict=True)]], Field(min_length=1)]


class Launch(Section):
    """Servers that each engine worker starts with `vllm serve`."""

    program: Place | None = None
    """The name or path of `vllm`."""
    options: list[Annotated[str, Field(coerce_numbers_to_str=True, pattern=r"^[^\x00]*$")]] = []
    """Arguments for `vllm serve`. Rollbook sets the model, its served name, the host, the port and the key."""
    gpus: list[Gpus] = []
    """A server for each entry, which is a GPU or a list of them, counted within `CUDA_VISIBLE_DEVICES`. A list sets
    `--tensor-parallel-size`, unless `options` has a parallel size. By default there is one server."""
    timeout: Seconds = 1800.0
    """Seconds for a server to start."""

    @field_validator("options")
    @classmethod
    def _leave_the_address_alone(cls, options: list[str]) -> list[str]:
        for option in options:
            if found := re.match(r"--(host|port|uds|api[-_]key|served[-_]model[-_]name|model)(=|$)", option):
                raise ValueError(
                    f"may not hold --{found[1]}, which Rollbook sets; for a server of your own, use `urls`"
                )
            if re.match(r"--?[\w-]+\s", option):
                raise ValueError(f"should have {option.split()[0]} and its value as two entries")
        return options

    @field_validator("gpus", mode="before")
    @classmethod
    def _one_gpu_needs_no_list(cls, gpus: object) -> object:
        return [[each] if isinstance(each, int) else each for each in gpus] if isinstance(gpus, list) else gpus

    @property
    def sets_parallelism(self) -> bool:
        return any(re.match(r"(--\w+[-_]parallel[-_]size|-[tpd]p|--config)(=|$)", option) for option in self.options)


class ModelConfig(Section):
    name: Annotated[str, StringConstraints(min_length=1)]
    """A Hugging Face name or a folder; for vLLM, the name that it serves."""
    backend: str = "torch"
    """What samples: transformers in the worker, vLLM servers (with `urls` or `launch`), or your class."""
    weights: Place | None = None
    """A folder of the model's files, if `name` is not that. It may differ between machines."""
    tokenizer: str | None = None
    """Where `tokenizer.json` and the chat template are, if not with the weights."""
    context_window: Count | None = None
    """A lower limit than the model's own on an episode's tokens."""
    thinking: bool | None = None
    """Turns the chat template's thinking on or off."""
    template_options: dict[str, JsonValue] = {}
    """More variables for the chat template."""
    urls: list[str] = []
    """vllm: the servers that you run, such as `http://127.0.0.1:8000`."""
    launch: Launch | None = None
    """vllm: servers that each engine worker starts and supervises instead. `true` takes the defaults."""
    api_key_env: Annotated[str, StringConstraints(min_length=1)] | None = None
    """With `urls`: the variable that holds the key. By default `VLLM_API_KEY`."""
    request_timeout: Seconds = 1200.0
    """vllm and your class: seconds for one request or one reload."""
    options: dict[str, JsonValue] = {}
    """Your class's keyword arguments."""
    device: str | None = None
    """torch and the fidelity audit: such as `cpu` or `cuda:1`. By default CUDA, if there is any."""
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    """torch: what the weights are loaded as."""

    @field_validator("backend")
    @classmethod
    def _names_a_backend(cls, backend: str) -> str:
        return known_or_code(backend, BACKENDS, "module:Class")

    @field_validator("urls")
    @classmethod
    def _have_a_host_and_a_port(cls, urls: list[str]) -> list[str]:
        for number, url in enumerate(urls, 1):
            try:
                parts = urlsplit(url)
                is_sound = bool(parts.hostname) and parts.port != 0 and not (parts.query or parts.fragment)
                is_sound &= re.fullmatch(r"https?://\S+", url) is not None
                unquote(parts.netloc.rpartition("@")[0]).encode("latin-1")  # as basic authentication needs
            except ValueError:
                is_sound = False
            if not is_sound:  # not quoted, since it may hold a password
                raise ValueError(f"entry {number} should be like http://HOST:PORT")
        return urls

    @field_validator("launch", mode="before")
    @classmethod
    def _launch_needs_no_settings(cls, launch: object) -> object:
        return {} if launch is True else None if launch is False else launch

    @model_validator(mode="after")
    def _settings_fit_the_backend(self) -> Self:
        if self.backend == "vllm" and not self.urls and not self.launch:
            raise ValueError("the vllm back end needs `urls`, such as [http://127.0.0.1:8000], or `launch: true`")
        if self.launch and self.urls:
            raise ValueError("give `urls` or `launch`, not both")
        if self.launch and self.backend != "vllm":
            raise ValueError("`launch` needs `backend: vllm`")
        if self.options and not names_code(self.backend):
            raise ValueError("`options` are for a module:Class back end; those of `vllm serve` go in `launch.options`")
        return self

    @property
    def backend_kind(self) -> BackendKind:
        return BACKENDS.get(self.backend, USERS_CLASS)

    def recorded(self) -> dict[str, object]:
        """What a run keeps of it: no path, address or secret."""
        return self.model_dump(mode="json", exclude={"weights", "options", *OF_THE_DEPLOYMENT})


class Sampling(Section):
    temperature: Annotated[float, Field(ge=0)] = 1.0
    """0 is greedy."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Samples from the likeliest tokens that make up this much probability."""
    top_k: Count | None = None
    """Samples from this many of the likeliest tokens."""
    max_tokens: Count = 512
    """In each turn."""
    top_logprobs: Count | None = None
    """Keeps this many of the likeliest ids, with their logprobs, for each sampled token. 0 is off."""
    routed_experts: bool = False
    """Keeps the experts that each layer chose for each token. It needs vLLM and a mixture-of-experts model."""

    @field_validator("top_logprobs", mode="before")
    @classmethod
    def _zero_is_off(cls, count: object) -> object:
        return None if type(count) is int and count == 0 else count

    @property
    def extras(self) -> dict[str, object]:
        """Those of `EXTRAS` that are on."""
        return {key: value for key in EXTRAS if (value := getattr(self, key))}

    @model_serializer(mode="wrap")
    def _without_extras_that_are_off(self, dump: SerializerFunctionWrapHandler) -> dict[str, object]:
        """So that every record and hash of the settings is as it was before there were any."""
        return {key: value for key, value in dump(self).items() if value or key not in EXTRAS}
