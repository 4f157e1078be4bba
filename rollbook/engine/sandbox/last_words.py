"""Runs a command whose output matters at its end, where a room keeps the start."""

from rollbook.engine.sandbox.base import CommandResult, Room

_TAIL_BYTES = 4096


async def run_for_last_words(room: Room, command: str, seconds: float | None) -> tuple[CommandResult, str]:
    tail = bytearray()

    def keep(chunk: bytes) -> None:
        tail[:] = (tail + chunk)[-_TAIL_BYTES:]

    result = await room.run(command, seconds, keep)
    return result, tail.decode(errors="replace").rstrip()
