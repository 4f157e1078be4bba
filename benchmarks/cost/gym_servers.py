"""The two servers that are ours to give NeMo Gym. They run under its Python. Tested with nemo-gym 0.7.0."""

from environment_servers.legacy_agent.app import LegacyAgentEnvironmentServer
from fastapi import FastAPI
from fastapi.responses import PlainTextResponse
from nemo_gym.base_resources_server import (
    BaseResourcesServerConfig,
    BaseVerifyRequest,
    BaseVerifyResponse,
    SimpleResourcesServer,
)
from pydantic import BaseModel

from benchmarks.cost.tool import look_up


class _Arguments(BaseModel):
    page: int


class _Rollout(BaseVerifyRequest):
    answer: str


class Archive(SimpleResourcesServer):
    """The workload's tool, and the reward `contains`."""

    ray_enabled = False
    config: BaseResourcesServerConfig

    def setup_webserver(self) -> FastAPI:
        app = super().setup_webserver()
        app.post("/look_up")(self.look_up)
        return app

    async def look_up(self, body: _Arguments) -> PlainTextResponse:
        return PlainTextResponse(look_up(body.page))

    async def verify(self, body: _Rollout) -> BaseVerifyResponse:
        reward = float(body.answer in body.response.output[-1].content[0].text)
        return BaseVerifyResponse(**dict(body), reward=reward)  # no `model_dump`, which would copy every token


class Relay(LegacyAgentEnvironmentServer):
    """Gym's own, through which its collection reaches an agent. It would join Ray, which it does not use."""

    ray_enabled = False
