"""A storeroom in NeMo Gym's protocol. A cookie names each episode's shelves, and /verify grades how they were left."""

import sys
import uuid
from dataclasses import dataclass

from aiohttp import web


@dataclass
class Storeroom:
    shelves: dict[str, int]
    moves: int = 0


rooms: dict[str, Storeroom] = {}
routes = web.RouteTableDef()


@routes.post("/seed_session")
async def seed_session(request: web.Request) -> web.Response:
    row, session = await request.json(), uuid.uuid4().hex
    rooms[session] = Storeroom(row["shelves"])
    response = web.json_response({})
    response.set_cookie("session", session)
    return response


@routes.post("/count_boxes")
async def count_boxes(request: web.Request) -> web.Response:
    return web.json_response(rooms[request.cookies["session"]].shelves)


@routes.post("/move_boxes")
async def move_boxes(request: web.Request) -> web.Response:
    room, move = rooms[request.cookies["session"]], await request.json()
    source, target, count = str(move.get("source")), str(move.get("target")), move.get("count")
    # The model reads a 4xx and can try again. A 5xx would fail the episode.
    if not {source, target} <= room.shelves.keys():
        return web.json_response({"error": f"the shelves are {', '.join(room.shelves)}"}, status=422)
    if not isinstance(count, int) or not 0 < count <= room.shelves[source]:
        return web.json_response({"error": f"{source} has {room.shelves[source]} boxes"}, status=422)
    room.shelves[source] -= count
    room.shelves[target] += count
    room.moves += 1
    return web.json_response(room.shelves)


@routes.post("/verify")
async def verify(request: web.Request) -> web.Response:
    room, row = rooms.pop(request.cookies["session"]), await request.json()
    return web.json_response(row | {"reward": float(room.shelves == row["wanted"]), "moves": room.moves})


if __name__ == "__main__":
    app = web.Application()
    app.add_routes(routes)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]))
