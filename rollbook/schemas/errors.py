"""Errors whose message is written for the user. The command line prints them without a traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class RollbookError(Exception):
    """The base of every error that Rollbook raises on purpose."""

    exit_status = 2


class ConfigurationError(RollbookError):
    """The configuration, or the machine that it describes, cannot be used."""


class PinsConfigurationError(ConfigurationError):
    """A pins file was named, and is missing, unreadable, empty or of the wrong shape."""


class InputError(RollbookError):
    """A task, file, query or argument cannot be used."""


class LogError(RollbookError):
    """The log cannot be reached, read or written."""


class LogInterrupted(LogError):
    """The broker failed a request, as it does while it restarts. Starting the work again may succeed."""


class NotAllowed(LogError):
    """The broker refuses this user a right. Only an administrator can cure that."""


class NewerFormat(LogError):
    """A later release wrote it."""


class NoSuchRecord(LogError):
    """The log answers, and has no record at a position that was asked for."""


class Fenced(LogError):
    """Another process has claimed this writer's place."""


class KeepsDying(RollbookError):
    """A role or a server's process has failed too often to be started again. The message has the last cause."""


class UnreadableRecord(RollbookError):
    """A record is not an event that belongs on its topic."""

    def __init__(self, cause: str, run: str | None = None) -> None:
        super().__init__(cause)
        self.run = run


class CheckFailed(RollbookError):
    """The trainer's own gates reject an episode that was served to it."""

    exit_status = 1


class RunHalted(RollbookError):
    """Most of a run's episodes fail. The message has their cause."""

    exit_status = 1


class RunCancelledError(RollbookError):
    """The run was cancelled before the episodes that were awaited had finished."""

    exit_status = 1


class PublishFailed(RollbookError):
    """A policy's new version was refused or could not be loaded. The one before it is still in service."""


class WaitTimeout(RollbookError, TimeoutError):
    """A wait ran out. The message says what it was for."""


class EpisodeFailure(RollbookError):
    """The infrastructure failed an episode, which ends with this `end_reason` and no reward."""

    end_reason = "engine_error"


class ModelError(EpisodeFailure):
    end_reason = "model_error"


class SandboxError(EpisodeFailure):
    end_reason = "sandbox_error"


class AgentError(EpisodeFailure):
    end_reason = "agent_error"


class ToolCrashed(EpisodeFailure):
    """Raise it in a tool when the fault is not the model's. The episode then fails, with a null reward."""

    end_reason = "tool_error"


class GraderError(EpisodeFailure):
    end_reason = "grader_error"


class EnvError(EpisodeFailure):
    """A stateful environment raised, or returned what is no observation, reward or end."""

    end_reason = "env_error"


class EnvTimeout(EnvError):
    end_reason = "env_timeout"


class UserError(EpisodeFailure):
    """The simulated user gave no usable answer."""

    end_reason = "user_error"


class Interrupted(EpisodeFailure):
    """Its worker was lost, and it may not be run again."""

    end_reason = "interrupted"


class KilledWorkers(EpisodeFailure):
    end_reason = "worker_died"


class PromptTooLong(EpisodeFailure):
    end_reason = "prompt_too_long"


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    close = difflib.get_close_matches(name.lower(), list(known), n=1, cutoff=cutoff)
    return f" (did you mean {close[0]!r}?)" if close else ""


def no_such_run(run: str, known: Iterable[str]) -> InputError:
    return InputError(f"there is no run {run!r}{did_you_mean(run, known)}")


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into its install line."""
    try:
        yield
    except ModuleNotFoundError as error:
        from rollbook.schemas.installation import extra_with, install_line  # its imports would slow every start

        package = (error.name or "").partition(".")[0]
        line = install_line(extra_with(package, extra))
        raise ConfigurationError(f"{purpose} needs the package {package!r}. Run: {line}") from None


@contextmanager
def needs_torch_alone(purpose: str) -> Iterator[None]:
    """On the trainer's side, which has no use for the server that the extra `torch` brings."""
    try:
        yield
    except ModuleNotFoundError:
        from rollbook.schemas.installation import package_line

        raise ConfigurationError(f"{purpose} needs the package 'torch'. Run: {package_line('torch')}") from None
