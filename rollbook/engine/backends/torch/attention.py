"""One forward pass over the new tokens of many sequences, packed into one row.

Only attention mixes tokens, so replacing it is enough to keep the sequences apart. This also avoids transformers'
Cache classes, which change between releases.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, PreTrainedModel

from rollbook.engine.backends.torch.kv import KVStore

IMPLEMENTATION = "rollbook"
# Not cuDNN, which builds a plan for every new length.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(slots=True)
class Batch:
    spans: list[tuple[KVStore, NDArray[np.int32]]]  # each sequence's past and its new ids
    windows: list[int | None] = field(default_factory=list)  # of each layer that has run


def forward(model: PreTrainedModel, batch: Batch) -> NDArray[np.float32]:
    """The logprobs of each span's next token. The caller extends each store's `ids` if it accepts the step."""
    ids = np.concatenate([new for _, new in batch.spans])
    positions = np.concatenate([len(store.ids) + np.arange(len(new)) for store, new in batch.spans])
    ends = np.cumsum([len(new) for _, new in batch.spans])
    with sdpa_kernel(KERNELS):
        logits: Tensor = model(
            input_ids=torch.as_tensor(ids, dtype=torch.long, device=model.device)[None],
            position_ids=torch.as_tensor(positions, device=model.device)[None],
            logits_to_keep=torch.as_tensor(ends - 1, device=model.device),
            use_cache=False,
            rollbook_batch=batch,
        ).logits
    return logits[0].float().log_softmax(-1).cpu().numpy()


def _attention(
    module: torch.nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: None, **options: Any
) -> tuple[Tensor, None]:
    # Refused outright, because their effect can be too small for the start-up check to see.
    for option, feature in (("softcap", "soft caps"), ("s_aux", "sinks")):
        if options.get(option) is not None:
            raise NotImplementedError(f"its attention has {feature}")
    batch: Batch = options["rollbook_batch"]
    layer, window = len(batch.windows), options.get("sliding_window")
    batch.windows.append(window)
    sizes = [len(new) for _, new in batch.spans]
    outputs = [
        _attend(q, store.write((layer, "key"), k), store.write((layer, "value"), v), window, options.get("scaling"))
        for (store, _), q, k, v in zip(
            batch.spans, query.split(sizes, 2), key.split(sizes, 2), value.split(sizes, 2), strict=True
        )
    ]
    return torch.cat(outputs, 2).transpose(1, 2).contiguous(), None


def _attend(query: Tensor, key: Tensor, value: Tensor, window: int | None, scale: float | None) -> Tensor:
    """Causal attention for one sequence, whose queries belong to the last of its keys."""
    _, heads, new, size = query.shape
    if window:
        key, value = key[:, :, -(window + new - 1) :], value[:, :, -(window + new - 1) :]
    _, key_heads, total, _ = key.shape
    mask = None
    if new > 1:
        mask = query.new_ones(new, total, dtype=torch.bool).tril_(total - new)
        if window:
            mask.triu_(total - new - window + 1)
        mask = mask.repeat(heads // key_heads, 1)
    # Heads that share keys become extra rows of queries, which every kernel takes without copying the keys.
    output = scaled_dot_product_attention(query.reshape(1, key_heads, -1, size), key, value, mask, scale=scale)
    return output.reshape(1, heads, new, -1)


AttentionInterface.register(IMPLEMENTATION, _attention)
