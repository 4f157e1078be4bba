"""The receiver's HTTP side. A rejected result is no failed delivery: it is recorded, counted and answered with 200."""

import asyncio
import logging
import socket
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager

from aiohttp import web

from rollbook.infra.http_body import BadBody, read_bytes
from rollbook.infra.log.base import Log
from rollbook.producers.receiver.access import bears
from rollbook.producers.receiver.arrivals import Arrival, TooMany, arrivals_in
from rollbook.producers.receiver.desk import Desks
from rollbook.producers.receiver.roll import Answer, Conflict, Delivery
from rollbook.schemas.errors import InputError, LogError, PinsConfigurationError
from rollbook.schemas.events import MAX_SAMPLES, Callback
from rollbook.schemas.files.text import without_controls
from rollbook.schemas.identity import checked_name, checked_number
from rollbook.schemas.sections.gates import PolarRules
from rollbook.schemas.sections.receiver import ReceiverConfig

logger = logging.getLogger(__name__)

PATH = "/callbacks/session_result"

Findings = Callable[[Callback], Awaitable[Sequence[str]]]

_PARAMETERS = ("run", "samples", "group_size", "token")
_BODY_SECONDS = 120
_DRAIN_SECONDS = 10
_NO_GSJ_EVIDENCE = ("G1:missing_evidence", "G5:missing_evidence", "G7:missing_evidence")
_PLAIN_POLAR = ". Only gsj's harness records that evidence: see 'Plain Polar' in docs/how-to/from-polar.md"


@asynccontextmanager
async def receiving(
    log: Log, listener: socket.socket, settings: ReceiverConfig, token: str | None, rules: PolarRules, judge: Findings
) -> AsyncIterator[None]:
    """Answers on `listener` while the block runs. `judge` may raise PinsConfigurationError."""
    async with aclosing(Desks(log)) as desks:
        silent = logging.Logger(__name__, logging.CRITICAL + 1)  # aiohttp quotes URLs and headers, which hold the token
        handle = _Service(desks, settings, token, rules, judge).handle
        # A handler outlives its connection: Polar hangs up after ten seconds, and does not try again.
        server = web.Server(
            handle,
            handler_cancellation=False,
            auto_decompress=False,
            lingering_time=_BODY_SECONDS,  # most clients send all of a refused body before they read the answer
            access_log=None,
            logger=silent,
        )
        runner = web.ServerRunner(server, shutdown_timeout=_DRAIN_SECONDS)
        await runner.setup()
        try:
            await web.SockSite(runner, listener, backlog=1024).start()
            yield
        finally:
            await runner.cleanup()


class _Service:
    def __init__(
        self, desks: Desks, settings: ReceiverConfig, token: str | None, rules: PolarRules, judge: Findings
    ) -> None:
        self._desks = desks
        self._settings = settings
        self._token = token
        self._rules = rules
        self._judge = judge
        self._parsing = asyncio.Lock()  # parsed JSON is many times its size
        self._counts = Counter(accepted=0, rejected=0)
        self._has_hinted = False

    async def handle(self, request: web.BaseRequest) -> web.Response:
        offers = request.headers.get("Authorization", ""), request.query.getall("token", ())
        is_allowed = self._token is None or bears(self._token, *offers)
        if request.path == "/healthz" and request.method in ("GET", "HEAD"):
            return web.json_response({"status": "ok", **(self._counts if is_allowed else {})})
        if request.path.removesuffix("/") != PATH:
            return web.json_response({"error": f"not found; results go to {PATH}"}, status=404)
        if request.method != "POST":
            return web.json_response({"error": "results are sent with POST"}, status=405, headers={"Allow": "POST"})
        if "Origin" in request.headers:
            return _refusal(403, "a request from a web page, with an Origin header, is never taken")
        if not is_allowed:
            return _refusal(401, "the token is missing or wrong", {"WWW-Authenticate": "Bearer"})
        try:
            answer = await self._receive(request)
        except BadBody as error:
            return _refusal(error.status, str(error))
        except InputError as error:
            return _refusal({Conflict: 409, TooMany: 413}.get(type(error), 400), str(error))
        except PinsConfigurationError as error:
            return _refusal(500, f"pins configuration: {error}")
        except LogError as error:
            return _refusal(503, str(error), {"Retry-After": "5"})
        except Exception as error:
            logger.exception("The receiver failed")
            return _refusal(500, f"the receiver failed with {type(error).__name__}; its log says more")
        return web.json_response({"accepted": answer.accepted, "rejected": answer.rejected})

    async def _receive(self, request: web.BaseRequest) -> Answer:
        run, samples = _addressed([*request.query.items()], self._settings)
        body = await read_bytes(request, self._settings.max_body_bytes, _BODY_SECONDS)
        async with self._parsing:
            arrivals = await asyncio.to_thread(arrivals_in, body, run, self._rules)
        del body
        if not arrivals:
            return Answer(0, 0, [], [])
        answer = await self._desks.deliver(run, Delivery([await self._judged(each) for each in arrivals], samples))
        self._report(run, answer)
        return answer

    async def _judged(self, arrival: Arrival) -> Arrival:
        await asyncio.sleep(0)  # the other roles share this loop
        return arrival._replace(findings=tuple(await self._judge(arrival.callback)))

    def _report(self, run: str, answer: Answer) -> None:
        for warning in answer.warnings:
            logger.warning("Run %r: %s", run, warning)
        for arrival in answer.new:
            self._counts["rejected" if arrival.findings else "accepted"] += 1
            if arrival.findings:
                hints = not self._has_hinted and any(each.startswith(_NO_GSJ_EVIDENCE) for each in arrival.findings)
                self._has_hinted |= hints
                listed = without_controls(", ".join(dict.fromkeys(arrival.findings))[:1000])
                logger.warning("Run %r: rejected %s: %s%s", run, arrival.session_id, listed, _PLAIN_POLAR * hints)


def _addressed(query: list[tuple[str, str]], settings: ReceiverConfig) -> tuple[str, int | None]:
    """The run and its group size. An unknown parameter is not quoted, since a slip can put the token there."""
    given: dict[str, str] = {}
    for name, value in query:
        if name not in _PARAMETERS:
            raise InputError(f"the URL has an unknown parameter; the known ones are {', '.join(_PARAMETERS)}")
        if name != "token" and "token=" in value:
            raise InputError(f"the URL's {name} runs on into its token; put & between them")
        if given.setdefault("samples" if name == "group_size" else name, value) != value:
            raise InputError(f"the URL gives {name} two values")
    if (run := given.get("run", settings.run)) is None:
        raise InputError("no run is named: add ?run=NAME to the URL, or start the receiver with --run")
    if (size := given.get("samples")) is None:
        return checked_name("run", run), settings.samples
    number = int(size) if size.isdecimal() and len(size) < 20 else size[:60]
    return checked_name("run", run), checked_number("samples", number, 1, MAX_SAMPLES)


def _refusal(status: int, cause: str, headers: dict[str, str] | None = None) -> web.Response:
    logger.warning("A delivery was refused with %d: %s", status, without_controls(cause))
    return web.json_response({"error": cause}, status=status, headers=headers)
