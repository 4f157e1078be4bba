"""Settings that the chosen back end, sandbox or search does not read. They are no errors: a file may serve several."""

from collections.abc import Iterator
from typing import NamedTuple

from rollbook.schemas.config import Config

_FOR_SOME_BACKENDS = {
    "urls": "`model.backend: vllm`",
    "api_key_env": "`model.backend: vllm`",
    "request_timeout": "another `model.backend`",
    "dtype": "it where the model is loaded, as with vLLM's `--dtype`",
}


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
        cause, kind = f"`model.backend` is {model.backend}", model.backend_kind
        for key, needs in _FOR_SOME_BACKENDS.items():
            if key not in kind.reads:
                locally = ", which samples in this process" if key == "urls" and kind.holds_weights else ""
                yield Ignored(f"model.{key}", cause + locally, needs)
        if model.launch:
            yield Ignored("model.api_key_env", "a launched server gets a key of its own", "`model.urls` instead")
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
