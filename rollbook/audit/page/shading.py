"""A trace as spans of text, in which trained tokens have the shade of their logprob."""

import math
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from markupsafe import Markup, escape
from numpy.typing import NDArray

from rollbook.audit.page.markup import number, visible
from rollbook.audit.page.pieces import Decode, Piece, pieces_of
from rollbook.schemas.events import Trace
from rollbook.schemas.phrases import counted

SHADE_STARTS = (0.05, 0.2, 0.5, 1, 2, 4)  # of minus the logprob, for each shade after the palest

_CONTEXT_PER_TRAINED = 4  # a plain token takes far fewer bytes than a shaded one
_UNFOLDED = 400  # characters at the end of a long stretch of context

_GAP = Markup('<span class="gap">{} left out</span>')
_TOKEN = Markup('<span class="{}" title="{}">{}</span>')
_FOLD = Markup('<details class="fold"><summary>{}</summary>{}</details>{}')
_IDS = Markup('<span class="ids">{} </span>')
_REWARD = Markup('<span class="reward">reward {}</span>')


@dataclass(frozen=True)
class Shaded:
    html: Markup
    tokens: int
    trained: int
    is_aligned: bool


def rewards_by_place(traces: Sequence[Trace], turn_rewards: Sequence[float | None]) -> list[dict[int, float]]:
    """For each trace, by the place of each rewarded turn's last token. None has any if they do not fit the turns."""
    places: list[dict[int, float]] = [{} for _ in traces]
    ends = [
        (its, len(trace.prompt_ids) + end - 1)
        for its, trace in zip(places, traces, strict=True)
        for _, end in (_stretches(trace.loss_mask != 0) if turn_rewards else ())
    ]
    if len(ends) == len(turn_rewards):
        for (its, place), reward in zip(ends, turn_rewards, strict=True):
            if reward is not None:
                its[place] = reward
    return places


def shaded(
    trace: Trace, decode: Decode | None, most_trained: int, rewards: Mapping[int, float] | None = None
) -> Shaded:
    """Without `decode`, tokens appear as their ids."""
    ids = np.concatenate([trace.prompt_ids, trace.response_ids])
    trained, logprobs = np.zeros(len(ids), bool), np.zeros(len(ids))
    if is_aligned := len(trace.response_ids) == len(trace.loss_mask) == len(trace.response_logprobs):
        trained[len(trace.prompt_ids) :] = trace.loss_mask != 0
        logprobs[len(trace.prompt_ids) :] = trace.response_logprobs
    listed, parts, shown = array("q", ids.astype(np.int64).tobytes()), [], 0
    decode = decode if (ids >= 0).all() else None
    for start, end in _stretches(_kept(trained, most_trained)):
        if decode is None:
            pieces = [Piece(place, place + 1, "") for place in range(start, end)]
        elif not (pieces := [*pieces_of(listed, start, end, decode)]):
            continue
        if pieces[0].start > shown:
            parts.append(_GAP.format(counted(pieces[0].start - shown, "token", grouped=True)))
        parts += _spans(pieces, listed, trained, logprobs, rewards or {})
        shown = pieces[-1].end
    if shown < len(ids):
        parts.append(_GAP.format(counted(len(ids) - shown, "token", grouped=True)))
    return Shaded(Markup().join(parts), len(ids), int(trained.sum()), is_aligned)


def _stretches(marked: NDArray[np.bool_]) -> list[list[int]]:
    return list(np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2).tolist())


def _kept(trained: NDArray[np.bool_], most: int) -> NDArray[np.bool_]:
    """The first and the last trained tokens, and the context that is nearest to those or to the trace's ends."""
    places, context = np.flatnonzero(trained), np.flatnonzero(~trained)
    kept = np.zeros(len(trained), bool)
    kept[places[: most // 2]] = kept[places[::-1][: most // 2]] = True
    anchors = np.concatenate([[-1], np.flatnonzero(kept), [len(trained)]])
    after = np.searchsorted(anchors, context)
    distance = np.minimum(anchors[after] - context, context - anchors[after - 1])
    if len(places) > most:  # context among the trained tokens that are left out would read as the whole of it
        distance[(places[most // 2] < context) & (context < places[-(most // 2) - 1])] = len(trained) + 1
    nearest = np.argsort(distance, kind="stable")[: most * _CONTEXT_PER_TRAINED]
    kept[context[nearest[distance[nearest] <= len(trained)]]] = True
    return kept


def _spans(
    pieces: list[Piece],
    ids: Sequence[int],
    trained: NDArray[np.bool_],
    logprobs: NDArray[np.float64],
    rewards: Mapping[int, float],
) -> Iterator[Markup]:
    first, last = pieces[0].start, pieces[-1].end
    flags, numbers = trained[first:last].tolist(), logprobs[first:last].tolist()  # NumPy is slow at one or two values

    def kind(piece: Piece) -> tuple[bool, bool]:
        return any(flags[piece.start - first : piece.end - first]), bool(piece.text)

    def spelt(piece: Piece) -> str:
        return visible(piece.text) or " ".join(map(str, ids[piece.start : piece.end]))

    for (is_trained, has_text), alike in groupby(pieces, kind):
        if not is_trained:
            texts = [*map(spelt, alike)]
            yield _context("".join(texts)) if has_text else _IDS.format(" ".join(texts))
            continue
        for piece in alike:
            values = [numbers[place] for place in range(piece.start - first, piece.end - first) if flags[place]]
            shade = f"s{bisect_right(SHADE_STARTS, -min(values))}" if _are_logprobs(values) else "unsound"
            marks = " id" if not has_text else " nl" if piece.text[0] == "\n" else ""
            yield _TOKEN.format(shade + marks, ", ".join(f"{value:.4g}" for value in values), spelt(piece))
            if rewards:
                yield from (
                    _REWARD.format(number(rewards[at])) for at in range(piece.start, piece.end) if at in rewards
                )


def _are_logprobs(values: list[float]) -> bool:
    return all(-math.inf < value <= 0 for value in values)


def _context(text: str) -> Markup:
    if len(text) < 2 * _UNFOLDED:
        return escape(text)
    cut = text.find("\n", len(text) - _UNFOLDED, len(text) - _UNFOLDED // 2) + 1 or len(text) - _UNFOLDED
    return _FOLD.format(f"{cut:,} characters of context", text[:cut], text[cut:])
