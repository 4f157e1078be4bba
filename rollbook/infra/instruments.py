"""One process's counters and histograms, as Prometheus takes them."""

from collections import Counter as Tally
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from rollbook.schemas.events import Step
from rollbook.schemas.showing import printable

OTHER = "(other)"
MAX_LABELS = 64
_LONGEST_LABEL = 80
_SECONDS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)


class _Labels:
    """Models and users' code make up names, and each would be a series for good. So only the first few are kept."""

    def __init__(self) -> None:
        self._known: dict[str, str] = {}

    def of(self, name: str, *, may_be_new: bool = True) -> str:
        if name not in self._known and may_be_new and len(self._known) < MAX_LABELS and len(name) <= _LONGEST_LABEL:
            self._known[name] = printable(name)
        return self._known.get(name, OTHER)


class Instruments:
    def __init__(self, roles: Iterable[str]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"rollbook_{name}", meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, *labels: str) -> Histogram:
            return Histogram(f"rollbook_{name}_seconds", meaning, labels, registry=registry, buckets=_SECONDS)

        self._in_flight = Gauge("rollbook_episodes_in_flight", "Episodes that this worker runs.", registry=registry)
        self._in_flight_by_run = Gauge(
            "rollbook_run_episodes_in_flight", "The same, for each run that has any.", ["run"], registry=registry
        )
        tokens = counter("tokens", "New tokens of model calls.", "kind")
        self._sampled, self._context = tokens.labels("sampled"), tokens.labels("context")
        self._prompt_tokens = counter("prefix_cache_queried_tokens", "Tokens of whole prompts given to the model.")
        self._cached_tokens = counter("prefix_cache_hit_tokens", "Those that it found in its prefix cache.")
        replayed = counter("replayed_calls", "Calls that were taken over from an earlier attempt.", "kind")
        self._replayed_model, self._replayed_tool = replayed.labels("model"), replayed.labels("tool")
        self._model_seconds = histogram("model_call", "Time of a model call.")
        self._tool_seconds = histogram("tool_call", "Time of a tool call.", "tool")
        self._tool_failures = counter("tool_failures", "Tool calls that failed.", "tool")
        self._episode_seconds = histogram("episode", "Time of a judged episode's last attempt.")
        self._verdicts = counter("verdicts", "Episodes judged.", "verdict", "end_reason")
        self._findings = counter("findings", "Episodes with a finding of this code.", "code")
        self._restarts = counter("role_restarts", "Times that a role was started again in this process.", "role")
        for role in roles:  # a series that begins at 1 shows no increase
            self._restarts.labels(role)
        self._running: Tally[str] = Tally()
        self._tools, self._end_reasons, self._codes = _Labels(), _Labels(), _Labels()

    @contextmanager
    def episode_in_flight(self, run: str) -> Iterator[None]:
        self._running[run] += 1
        try:
            with self._in_flight.track_inprogress(), self._in_flight_by_run.labels(run).track_inprogress():
                yield
        finally:
            self._running[run] -= 1
            if not self._running[run]:
                del self._running[run]
                self._in_flight_by_run.remove(run)

    def step_recorded(self, step: Step) -> None:
        if step.replayed:
            (self._replayed_model if step.model or step.other else self._replayed_tool).inc()
        elif step.model is not None:
            self._sampled.inc(len(step.model.sampled_ids))
            self._context.inc(len(step.model.context_ids))
            self._model_seconds.observe(step.seconds)
        elif step.tool is not None:
            tool = self._tools.of(step.tool.name, may_be_new=not step.tool.failed)  # a made-up tool always fails
            self._tool_seconds.labels(tool).observe(step.seconds)
            self._tool_failures.labels(tool).inc(step.tool.failed)

    def prompts_read(self, tokens: int, cached: int) -> None:
        self._prompt_tokens.inc(tokens)
        self._cached_tokens.inc(cached)

    def verdict_written(self, end_reason: str, codes: Sequence[str], seconds: float) -> None:
        self._verdicts.labels("quarantined" if codes else "accepted", self._end_reasons.of(end_reason)).inc()
        for code in set(map(self._codes.of, codes)):
            self._findings.labels(code).inc()
        if seconds >= 0:  # a foreign callback's may be NaN, which would spoil the sum for good
            self._episode_seconds.observe(seconds)

    def role_restarted(self, role: str) -> None:
        self._restarts.labels(role).inc()
