"""The GPUs that this process may use, and their free memory, as nvidia-smi reports them."""

import logging
import os
import re
import subprocess
from contextlib import suppress
from dataclasses import dataclass

logger = logging.getLogger(__name__)

QUERY_SECONDS = 20.0

_QUERY = ("--query-gpu=index,uuid,memory.free", "--format=csv,noheader,nounits")
_ROW = re.compile(r"^ *(\d+), *(\S+), *(.+?) *$", re.MULTILINE)
_SLICE = re.compile(r"MIG \S*?\.(\d+)gb\S* +Device +\d+: \(UUID: (MIG-[^)\s]+)\)")


@dataclass(frozen=True)
class Gpu:
    device: str  # as CUDA_VISIBLE_DEVICES names it
    free: int | None  # bytes; None if the driver does not say


def visible_gpus() -> list[Gpu]:
    """Blocks. Like CUDA, it reads CUDA_VISIBLE_DEVICES up to the first entry that names no GPU."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and not re.match(r"\s*(\d|GPU-|MIG-)", visible):
        return []
    rows = _ROW.findall(_nvidia_smi(*_QUERY))
    listed = {uuid: Gpu(index, int(free) << 20 if free.isdecimal() else None) for index, uuid, free in rows}
    if visible is None or not listed:
        return list(listed.values())
    if "MIG-" in visible:  # the query has no rows for slices, so each counts as empty
        listed |= {uuid: Gpu(uuid, int(size) * 10**9) for size, uuid in _SLICE.findall(_nvidia_smi("-L"))}
    found: dict[str, Gpu] = {}
    for entry in map(str.strip, visible.split(",")):
        if len(matches := [uuid for uuid, gpu in listed.items() if _names(entry, uuid, gpu)]) != 1:
            break
        found.setdefault(matches[0], Gpu(entry, listed[matches[0]].free))
    return list(found.values())


def _names(entry: str, uuid: str, gpu: Gpu) -> bool:
    return entry == gpu.device or (entry.startswith(("GPU-", "MIG-")) and uuid.startswith(entry))


def _nvidia_smi(*arguments: str) -> str:
    """Empty if there is no such program, or if it fails."""
    try:
        process = subprocess.Popen(
            ["nvidia-smi", *arguments], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    except OSError:
        return ""
    try:
        text = process.communicate(timeout=QUERY_SECONDS)[0].decode(errors="replace")
    except subprocess.TimeoutExpired:
        process.kill()
        with suppress(subprocess.TimeoutExpired):  # one that is stuck in the driver does not die
            process.communicate(timeout=1)
        logger.warning("nvidia-smi gave no answer within %g seconds, so no GPU is planned for", QUERY_SECONDS)
        return ""
    if process.returncode and not _ROW.search(text):  # with one GPU broken, it still lists the others
        logger.warning("nvidia-smi failed, so no GPU is planned for: %.200s", " ".join(text.split()))
        return ""
    return text
