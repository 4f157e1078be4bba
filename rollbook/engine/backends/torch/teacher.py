"""Teacher forcing as a trainer does it: one pass of plain transformers, with none of our attention and no cache."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rollbook.schemas.errors import needs_extra

with needs_extra("torch", "recomputing logprobs"):
    import torch
    from peft import PeftModel
    from transformers import AutoConfig, PreTrainedConfig

    from rollbook.engine.backends.torch.loading import read_model, refusing, usable_device

LOGITS_AT_ONCE = 2**24


@dataclass(frozen=True)
class Checkpoint:
    """Each is a folder, though `model` may be a name on the hub."""

    model: str
    weights: str | None = None  # in place of the model's own, under its config
    adapter: str | None = None

    def __str__(self) -> str:
        return self.adapter or self.weights or self.model


def stated_dtype(model: str) -> str:
    return str(_config_of(model).dtype).removeprefix("torch.")


def _config_of(model: str) -> PreTrainedConfig:
    read: Callable[..., PreTrainedConfig] = partial(AutoConfig.from_pretrained, model, trust_remote_code=False)
    with refusing(f"cannot load the model {model!r}"):
        if not Path(model).exists():
            with suppress(OSError):  # a cached model needs no network
                return read(local_files_only=True)
        return read()


class Teacher:
    def __init__(self, checkpoint: Checkpoint, dtype: str, device: str | None) -> None:
        self._checkpoint, self._device = checkpoint, usable_device(device)
        shape = _config_of(checkpoint.model) if checkpoint.weights else None
        with refusing(f"cannot load the model {str(checkpoint)!r}"):
            model = read_model(checkpoint.weights or checkpoint.model, getattr(torch, dtype), shape)
            self._model: torch.nn.Module = model
            if checkpoint.adapter:
                self._model = PeftModel.from_pretrained(model, checkpoint.adapter, torch_device="cpu")
            self._model.to(self._device).eval()
        self._head: torch.nn.Module = model.get_output_embeddings()
        config = model.config.get_text_config()
        self.vocabulary: int = config.vocab_size
        self.window: int | None = getattr(config, "max_position_embeddings", None)

    def logits(self, ids: NDArray[np.int32], places: NDArray[np.int64]) -> Iterator[NDArray[np.float32]]:
        """For each place, in rising order, the row of logits from which the token there was drawn.

        A long trace's logits would not fit in memory, so the pass keeps only the output layer's input. That goes
        through the layer in parts, each inside a pass over one token, since some models scale or cap what comes out.
        """
        kept: list[torch.Tensor] = []

        def keep(hidden: torch.Tensor) -> torch.Tensor:
            kept.append(hidden[:, torch.as_tensor(places - 1, device=hidden.device)])
            return hidden[:, :1]

        if not len(places):
            return
        self._forward(ids[: places[-1]], keep)
        for part in kept[0].split(max(LOGITS_AT_ONCE // self.vocabulary, 1), dim=1):
            yield from self._forward(ids[:1], lambda _: part)  # noqa: B023

    def _forward(self, ids: NDArray[np.int32], for_head: Callable[[torch.Tensor], torch.Tensor]) -> NDArray[np.float32]:
        with (
            refusing(f"cannot run {str(self._checkpoint)!r} on {len(ids)} tokens, on the device {self._device}"),
            self._head.register_forward_pre_hook(lambda _, inputs: for_head(inputs[0])),
            torch.inference_mode(),
        ):
            row = torch.tensor(ids, dtype=torch.long, device=self._device)[None]
            logits: torch.Tensor = self._model(input_ids=row, use_cache=False).logits[0]
            if not logits.amax(-1).isfinite().all():
                raise ArithmeticError(f"its logits are not numbers in {logits.dtype}")
            return logits.float().cpu().numpy()
