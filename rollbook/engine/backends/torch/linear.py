"""Faster float32 linear layers on AMD's CPUs, where torch's default, MKL, reaches half of oneDNN's speed.

The weights are laid out for oneDNN once, in a second copy. Every other device and dtype keeps torch's own layers.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self, cast

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from rollbook.infra.free_memory import free_memory

# Inputs that are summed at once. With whole rows, oneDNN's rounding error is twice MKL's; with these it is the same.
PANEL = 192
# Below either, the extra calls cost more than they save.
FEWEST_ROWS, FEWEST_WEIGHTS = 4, 2**16
MOST_BYTES = 2 << 30  # of the second copy


@dataclass(frozen=True, eq=False)
class _Panels:
    weight: Tensor  # that they were made from
    packed: list[Tensor]

    @classmethod
    def of(cls, weight: Tensor) -> Self:
        parts = weight.detach().split(PANEL, 1)
        return cls(weight.detach(), [torch.ops.mkldnn._reorder_linear_weight(part.contiguous(), 32) for part in parts])

    def __deepcopy__(self, _: object) -> Self:
        return self  # an adapter's model shares them with the start

    def times(self, rows: Tensor) -> Tensor:
        count, multiply = len(rows), torch.ops.mkldnn._linear_pointwise.default
        # oneDNN compiles and keeps a kernel for each number of rows, so only eight are used for each doubling.
        if spare := -count % (1 << max(count.bit_length() - 4, 0)):
            rows = pad(rows, (0, 0, 0, spare))
        parts = zip(rows.split(PANEL, 1), self.packed, strict=True)
        products = (multiply(part, panel, None, "none", [], "") for part, panel in parts)
        total: Tensor = next(products)
        for product in products:
            total += product
        return total[:count]


class PackedLinear(torch.nn.Linear):
    panels: _Panels

    def forward(self, input: Tensor) -> Tensor:
        weight = self.weight
        # An adapter may have brought a weight of its own.
        if input.numel() < FEWEST_ROWS * self.in_features or weight.data_ptr() != self.panels.weight.data_ptr():
            return linear(input, weight, self.bias)
        output = self.panels.times(input.reshape(-1, self.in_features))
        if self.bias is not None:
            output += self.bias
        return output.view(*input.shape[:-1], -1)


def pack(model: torch.nn.Module) -> None:
    """For a model that only samples, and whose weights are never changed in place."""
    layers = [
        layer
        for layer in model.modules()
        if type(layer) is torch.nn.Linear
        and (layer.weight.device.type, layer.weight.dtype) == ("cpu", torch.float32)
        and layer.weight.numel() >= FEWEST_WEIGHTS
    ]
    room = min(MOST_BYTES, free_memory() // 8)
    if layers and sum(layer.weight.nbytes for layer in layers) <= room and is_faster() and is_sound():
        for layer in layers:
            cast(PackedLinear, layer).panels = _Panels.of(layer.weight)
            layer.__class__ = PackedLinear


@cache
def is_faster() -> bool:
    """Goes by the kind of CPU. A timing would make the choice depend on the machine's load."""
    with suppress(OSError):
        return (
            torch.backends.cpu.get_cpu_capability() == "AVX512" and "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
        )
    return False


@cache
def is_sound() -> bool:
    """The two operators are private to torch, and the environment can tell oneDNN to round to 16 bits."""
    weight, rows = torch.randn(2, 33, 2 * PANEL + 1, generator=torch.Generator().manual_seed(0))
    with suppress(AttributeError, RuntimeError, TypeError):
        return torch.allclose(_Panels.of(weight).times(rows), linear(rows, weight), rtol=0, atol=2e-4)
    return False
