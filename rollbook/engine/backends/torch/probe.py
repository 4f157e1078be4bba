"""The start-up check that packed attention computes what the model's own code does."""

import numpy as np
import torch
from transformers import PreTrainedModel

from rollbook.engine.backends.torch.attention import IMPLEMENTATION, Batch, forward
from rollbook.engine.backends.torch.kv import KVStore

# Of the mean absolute difference in logprob. In 16 bits, rounding alone can reach a tenth.
TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.1, torch.bfloat16: 0.3}


def adopt(model: PreTrainedModel) -> int:
    """Switch `model` to packed attention and return its KV bytes per token. Raises if that would change its output."""
    config = model.config.get_text_config()
    kinds = set(getattr(config, "layer_types", None) or ())
    if others := kinds - {"full_attention", "sliding_attention"}:
        raise NotImplementedError(f"it has layers of type {', '.join(sorted(others))}")

    rows = np.random.default_rng(0).integers(config.vocab_size, size=(2, 8), dtype=np.int32)
    logits = model(input_ids=torch.as_tensor(rows, dtype=torch.long, device=model.device), use_cache=False).logits
    expected = logits.float().log_softmax(-1).cpu().numpy()
    if np.isnan(expected).any():
        raise ArithmeticError(f"its logits are not numbers in {model.dtype}")

    model.set_attn_implementation(IMPLEMENTATION)
    stores = [KVStore(rows.shape[1]) for _ in rows]
    for start, end in ((0, 7), (7, 8)):
        batch = Batch(list(zip(stores, rows[:, start:end], strict=True)))
        logprobs = forward(model, batch)
        if not batch.windows or len(logprobs) != len(rows):
            raise NotImplementedError("its attention cannot be replaced")
        difference = np.abs(logprobs - expected[:, end - 1]).mean()
        if not difference <= TOLERANCE[model.dtype]:
            raise NotImplementedError(f"batched logprobs differ from its own by {difference:.2g}")
        for store, row in zip(stores, rows, strict=True):
            store.ids = row[:end]

    # Some models put their window only in the mask, and these rows are too short to show that.
    slides = "sliding_attention" in kinds if kinds else getattr(config, "sliding_window", None)
    if slides and not any(batch.windows):
        raise NotImplementedError("its attention layers do not report their sliding window")
    return sum(tensor.nbytes for tensor in stores[0].tensors.values()) // stores[0].capacity
