"""Settings that the chosen back end, sandbox or search does not read. They are no errors: a file may serve several."""

from collections.abc import Iterator
from typing import NamedTuple

from rollbook.schemas.config import Config


class Ignored(NamedTuple):
    key: str
    cause: str
    needs: str  # the choice under which it would count

    @property
    def detail(self) -> str:
        return f"{self.key} is ignored, since {self.cause}"

    @property
    def fix(self) -> str:
        return f"Remove it, or set {self.needs}"


def ignored_settings(config: Config) -> list[Ignored]:
    return [unread for unread in _unread(config) if _is_chosen(config, unread.key)]


def _unread(config: Config) -> Iterator[Ignored]:
    if model := config.model:
        cause = f"`model.backend` is {model.backend}"
        if model.backend != "vllm":
            locally = ", which samples in this process" if model.backend == "torch" else ""
            yield Ignored("model.urls", cause + locally, "`model.backend: vllm`")
            yield Ignored("model.api_key_env", cause, "`model.backend: vllm`")
        if model.launch:
            yield Ignored("model.api_key_env", "a launched server gets a key of its own", "`model.urls` instead")
        if model.backend == "torch":
            yield Ignored("model.request_timeout", cause, "another `model.backend`")
        else:
            yield Ignored("model.dtype", cause, "it where the model is loaded, as with vLLM's `--dtype`")
    cause = f"`sandbox.kind` is {config.sandbox.kind}"
    if not config.sandbox.is_container:
        for key in ("sandbox.image", "sandbox.options"):
            yield Ignored(key, cause, "`sandbox.kind` to podman, docker or apptainer")
    if config.sandbox.kind == "unsandboxed":
        for key in ("sandbox.max_memory_bytes", "sandbox.max_processes"):
            yield Ignored(key, cause, "another `sandbox.kind`")
    if config.search.mode == "lexical":
        for key in ("search.model", "search.device"):
            yield Ignored(key, "`search.mode` is lexical", "another `search.mode`")


def _is_chosen(config: Config, key: str) -> bool:
    """A default is nobody's choice, and what a frozen agent brings cannot be removed."""
    heading, name = key.split(".")
    section = getattr(config, heading)
    is_frozen = config.frozen_agent is not None and name in config.frozen_agent.settings.get(heading, {})
    return not is_frozen and getattr(section, name) != type(section).model_fields[name].default
