"""Check 4: whether a loss is its written equation, in value and in gradient. Only calling it needs torch."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rollbook.audit.arguments import as_numpy, count, mapping, names, tolerance
from rollbook.audit.findings import ROGUE_NORMALISER, Report, UnusableEvidence
from rollbook.schemas.errors import did_you_mean, needs_torch_alone

if TYPE_CHECKING:
    import torch

Loss = Callable[..., Any]
_Floats = NDArray[np.float64]


def random_batch(
    batch: int = 4, length: int = 12, seed: int = 0, dtype: "torch.dtype | None" = None
) -> "dict[str, torch.Tensor]":
    """Inputs on which losses that differ show it: uneven lengths, advantages of both signs, ratios past the clip."""
    with needs_torch_alone("random_batch"):
        import torch
    if count("length", length) < 2:
        raise UnusableEvidence("length should be 2 or more, for sequences to be uneven")
    shape, rng = (count("batch", batch), length), np.random.default_rng(seed % 2**64)
    lengths = rng.integers(min(2, length - 1), length, batch)
    lengths[: min(1, batch - 1)] = length
    advantages = rng.uniform(0.3, 2, batch) * rng.permutation(np.resize([1, -1], batch))
    log_ratio = rng.normal(0, 0.25, shape)
    # Each sequence has a token that no usual clip touches, and one that every one does.
    log_ratio[:, 0] = rng.uniform(-0.05, 0.05, batch)
    log_ratio[:, 1] = rng.uniform(0.4, 0.7, batch) * np.sign(advantages)
    logp = -rng.uniform(1, 4, shape)
    logps = {"logp": logp, "logp_old": logp - log_ratio}
    logps |= {
        "logp_sampler": logps["logp_old"] + rng.normal(0, 0.5, shape),
        "logp_ref": logp + rng.normal(0, 0.3, shape),
    }
    arrays = {name: np.minimum(values, -0.01) for name, values in logps.items()}
    arrays |= {"mask": np.arange(length) < lengths[:, None], "advantages": advantages}
    return {name: torch.tensor(array, dtype=dtype or torch.float64) for name, array in arrays.items()}


def check_loss(
    implemented: Loss,
    equation: Loss,
    inputs: Mapping[str, Any],
    wrt: str | Iterable[str] = ("logp",),
    rtol: float = 1e-6,
    atol: float = 1e-9,
    name: str = "loss",
) -> Report:
    """Calls both with copies of `inputs`, and compares their values and their gradients by each of `wrt`."""
    inputs, wrt = mapping("inputs", inputs, "names to tensors"), names(wrt)
    rtol, atol = tolerance("rtol", rtol), tolerance("atol", atol)
    value, gradients = _evaluate("implemented", implemented, inputs, wrt)
    written, expected = _evaluate("equation", equation, inputs, wrt)
    report = Report(subject=f"check 4: {name}", stats={"value_implemented": value, "value_equation": written})
    values = f"It is {value:.8g}, and the equation gives {written:.8g}."
    if not (math.isfinite(value) and math.isfinite(written)):
        report.add(4, "fail", f"{name}: a value is not finite", values)
    elif not np.isclose(value, written, rtol, atol):
        report.add(4, "fail", f"{name}: value differs from the equation", values)

    for key in wrt:
        ours, theirs, gradient = gradients[key], expected[key], f"{name}: gradient with respect to {key}"
        with np.errstate(invalid="ignore"):
            report.stats[f"max_grad_diff[{key}]"] = largest = float(np.abs(ours - theirs).max(initial=0))
        if not math.isfinite(largest):
            where = "the equation" if np.isfinite(ours).all() else "the implementation"
            report.add(4, "fail", f"{gradient} is not finite in {where}", key=key)
        elif not ours.any() and not theirs.any():
            report.add(4, "warn", f"{gradient} is 0 in both, on these inputs", key=key)
            report.lacks(4, f"{name} has no gradient with respect to {key} to compare")
        elif not np.allclose(ours, theirs, rtol, atol):
            slack = max(rtol, 1e-5, 4 * _precision(inputs[key]))
            factors = _factors(ours, theirs, slack)
            if factors and not _is_normaliser(factors, slack, value, written):
                factors = []
            if factors and not _outlasts_advantages(implemented, equation, inputs, key, slack):
                factors = []
            title, detail = f"{gradient} differs from the equation", f"max abs difference {largest:.2g}. "
            if factors:
                report.add(4, "fail", title, detail + _told(factors, slack), ROGUE_NORMALISER, key=key, factors=factors)
            else:
                report.add(
                    4, "fail", title, detail + "Look for a sign, a clip, a mask, or an extra or detached term.", key=key
                )
    if not report.findings:
        report.add(4, "info", f"{name}: {'value and gradients match' if wrt else 'value matches'} the equation")
    return report


def _evaluate(role: str, loss: Loss, inputs: dict[str, Any], wrt: list[str]) -> tuple[float, dict[str, _Floats]]:
    with needs_torch_alone("check_loss"):
        import torch
    if not callable(loss):
        raise UnusableEvidence(f"{role} should be a function, not a {type(loss).__name__}")
    tensors = {key: value for key, value in inputs.items() if isinstance(value, torch.Tensor)}
    for key in wrt:
        if key not in inputs:
            raise UnusableEvidence(f"wrt names {key!r}, which inputs lacks{did_you_mean(key, inputs)}")
        if key not in tensors or not tensors[key].is_floating_point():
            raise UnusableEvidence(f"wrt names {key!r}, which is not a tensor of floats, and so has no gradient")
    gpus = list({tensor.device for tensor in tensors.values() if tensor.is_cuda})
    # Both functions meet the same random numbers, and the caller meets them afterwards.
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng(gpus):
        copies = {key: tensor.detach().clone() for key, tensor in tensors.items()}
        leaves = {key: copies[key].requires_grad_() for key in wrt}
        given = inputs | copies | {key: leaf.clone() for key, leaf in leaves.items()}  # it may work in place
        result = loss(**_taken(role, loss, given))
        if not isinstance(result, int | float) and not (isinstance(result, torch.Tensor) and result.numel() == 1):
            what = f"shape {tuple(result.shape)}" if hasattr(result, "shape") else f"a {type(result).__name__}"
            raise UnusableEvidence(f"{role} should return one number as a tensor, not {what}")
        found = [torch.zeros_like(leaf) for leaf in leaves.values()]
        if isinstance(result, torch.Tensor) and result.requires_grad and leaves:
            found = [*torch.autograd.grad(result, [*leaves.values()], materialize_grads=True)]
    return as_numpy(result).item(), {key: as_numpy(each) for key, each in zip(leaves, found, strict=True)}


def _taken(role: str, loss: Loss, inputs: dict[str, Any]) -> dict[str, Any]:
    """A loss need not name the inputs that it has no use for."""
    try:
        signature = inspect.signature(getattr(loss, "forward", loss), follow_wrapped=False)
    except ValueError:  # it was compiled
        return inputs
    if all(each.kind is not each.VAR_KEYWORD for each in signature.parameters.values()):
        inputs = {key: value for key, value in inputs.items() if key in signature.parameters}
    try:
        signature.bind(**inputs)
    except TypeError as error:
        raise UnusableEvidence(f"{role} cannot be called with these inputs: {error}") from None
    return inputs


def _precision(tensor: "torch.Tensor") -> float:
    import torch

    return float(torch.finfo(tensor.dtype).eps)


def _factors(ours: _Floats, theirs: _Floats, slack: float) -> list[float]:
    """The positive number that takes each sequence's gradient to ours. Empty unless every sequence has one."""
    # With one number a sequence, any two gradients of a sign would pass, so these count as one sequence.
    rows = len(ours) if ours.ndim > 1 and ours.size > len(ours) else 1
    factors = []
    for row, written in zip(ours.reshape(rows, -1), theirs.reshape(rows, -1), strict=True):
        if row.any() or written.any():
            factor = float(row @ written / (written @ written)) if written.any() else 0.0
            if not factor > 0 or np.abs(row - factor * written).max() > slack * np.abs(row).max():
                return []
            factors.append(factor)
    return factors


def _is_global(factors: list[float], slack: float) -> bool:
    return math.isclose(min(factors), max(factors), rel_tol=slack)


def _is_normaliser(factors: list[float], slack: float, value: float, written: float) -> bool:
    """A normaliser scales the value too, which a detached term does not."""
    if _is_global(factors, slack):
        return math.isclose(value, factors[0] * written, rel_tol=10 * slack, abs_tol=slack)
    return abs(written) <= slack or not math.isclose(value, written, rel_tol=1e-12)


def _outlasts_advantages(implemented: Loss, equation: Loss, inputs: dict[str, Any], key: str, slack: float) -> bool:
    """An extra term that is even along a sequence looks like a factor, until the advantages shrink and it is left.

    A baseline would shrink with them, so it shows only when one sequence's advantage shrinks alone.
    """
    advantages = [
        each for each in inputs if each.startswith("adv") and each != key and getattr(inputs[each], "shape", None)
    ]
    for scale, is_first_alone in product((1e-4, -1e-4), (False, True)) if advantages else ():
        shrunk = inputs | {each: inputs[each] * 1.0 for each in advantages}
        for each in advantages:
            shrunk[each][0 if is_first_alone else ...] *= scale
        ours, theirs = (_evaluate("loss", loss, shrunk, [key])[1][key] for loss in (implemented, equation))
        if np.isfinite([ours, theirs]).all() and theirs.any() and not _factors(ours, theirs, slack):
            return False
    return True


def _told(factors: list[float], slack: float) -> str:
    if _is_global(factors, slack):
        how = f"The gradients point the same way, with a global factor of {factors[0]:.6g}."
    else:
        how = "Within every sequence the gradients point the same way, with a per-sequence factor between "
        how += f"{min(factors):.4g} and {max(factors):.4g}."
    return f"{how} The two differ in a normaliser."
