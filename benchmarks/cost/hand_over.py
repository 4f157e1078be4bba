"""The agent's class in the worker. It only passes the episode's address and key on to `outside_agent`."""

import http.client
import json
from contextlib import closing
from typing import Any


class HandOver:
    def __init__(self, port: int) -> None:
        self._port = port

    def run(self, episode: Any) -> None:
        fields = {name: getattr(episode, name) for name in ("base_url", "api_key", "model", "messages", "tools")}
        with closing(http.client.HTTPConnection("127.0.0.1", self._port)) as connection:
            connection.request("POST", "/", json.dumps(fields).encode())
            if (status := connection.getresponse().status) != 200:
                raise RuntimeError(f"the outside agent answered {status}")
