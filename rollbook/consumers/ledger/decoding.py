"""Decodes many records of one event, in its current version, straight to Arrow. The event's model says how.

It vouches only for a record that is spelt as Rollbook writes it and that the model would accept. It says nothing of any
other: `codec.decode` reads those, or names their fault.
"""

import types
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from rollbook.consumers.ledger.cursors import Cursors, Flags, Integers
from rollbook.schemas.arrays import ArrayOf
from rollbook.schemas.codec import header_of
from rollbook.schemas.events import Event

MAX_BYTES = 2**30  # Arrow's strings have 32-bit offsets

# Lists are read an item at a time, in all records at once. That does not pay for a few long ones.
_LONG_LIST, _FEW_LISTS = 16, 16


def decode_many(event: type[Event], records: list[bytes]) -> tuple[pa.StructArray, Flags]:
    """The events that it vouches for, and which records those are. An array of tokens is given as its length."""
    cursors = Cursors.on(records, header_of(event))
    events = _value(event, cursors)
    sound = ~cursors.doubted & (cursors.at == cursors.end)
    return events if sound.all() else events.filter(sound), sound


def _value(annotation: Any, cursors: Cursors) -> pa.Array:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation is str:
        return _text(cursors)
    if annotation is int:
        return _array(cursors.long(), cursors)
    if annotation is float:
        return _array(cursors.double(), cursors)
    if annotation is bool:
        return _array(cursors.either(1), cursors)
    if origin in (Union, types.UnionType) and arguments[1:] == (types.NoneType,):
        if (present := cursors.either(2)).any():  # the second branch, in zigzag
            return _value(arguments[0], cursors.where(present))
        return pa.nulls(len(present), _value(arguments[0], cursors.copy_of(np.flatnonzero(present))).type)
    if origin is Literal:
        texts = _text(cursors)
        cursors.doubt(~pc.is_in(texts, pa.array(arguments, pa.string())).to_numpy(zero_copy_only=False))
        return texts
    if origin is Annotated and arguments[0] is int:
        return _bounded(arguments[1:], cursors)
    if origin is Annotated and isinstance(arguments[1], ArrayOf):
        lengths, spare_bytes = np.divmod(cursors.span()[1], np.dtype(arguments[1].dtype).itemsize)
        cursors.doubt(spare_bytes != 0)
        return _array(lengths, cursors)
    if origin is list:
        offsets, _, [items] = _items(arguments, cursors)
        return pa.ListArray.from_arrays(offsets, items)
    if origin is dict:
        return _map(arguments, cursors)
    if origin is None and issubclass(annotation, BaseModel):
        return _struct(annotation, cursors)
    raise TypeError(f"{annotation} cannot be decoded in bulk")


def _absent(cursors: Cursors) -> Flags | None:
    return None if cursors.present.all() else ~cursors.present


def _array(values: Any, cursors: Cursors) -> pa.Array:
    return pa.array(values, mask=_absent(cursors))


def _struct(model: type[BaseModel], cursors: Cursors) -> pa.StructArray:
    if model.__pydantic_decorators__.field_validators or model.__pydantic_decorators__.model_validators:
        raise TypeError(f"{model.__name__} has validators, so it cannot be decoded in bulk")
    fields = {name: _value(field.rebuild_annotation(), cursors) for name, field in model.model_fields.items()}
    return pa.StructArray.from_arrays([*fields.values()], [*fields], mask=pa.array(~cursors.present))


def _bounded(constraints: tuple[Any, ...], cursors: Cursors) -> pa.Array:
    values = cursors.long()
    for bound in (bound for each in constraints for bound in (each.metadata if type(each) is FieldInfo else [each])):
        if (kind := type(bound).__name__) not in ("Ge", "Le"):
            raise TypeError(f"{bound} cannot be checked in bulk")
        cursors.doubt(values < bound.ge if kind == "Ge" else values > bound.le)
    return _array(values, cursors)


def _text(cursors: Cursors) -> pa.Array:
    starts, sizes = cursors.span()
    spans = _spans(starts, sizes, cursors)
    try:
        return spans.cast(pa.string())
    except pa.ArrowInvalid:
        is_text = np.array([span is None or _is_utf8(span) for span in spans.to_pylist()])
        cursors.doubt(~is_text)
        return _spans(starts, sizes * is_text, cursors).cast(pa.string())


def _is_utf8(span: bytes) -> bool:
    return span.decode(errors="replace").encode() == span


def _spans(starts: Integers, sizes: Integers, cursors: Cursors) -> pa.Array:
    """Arrow sees the records as spans and the gaps between them, and copies every other one."""
    edges = np.empty(2 * len(starts) + 1, np.int32)
    edges[:-1:2], edges[1::2], edges[-1] = starts, starts + sizes, len(cursors.data)
    both = pa.Array.from_buffers(pa.binary(), len(edges) - 1, [None, pa.py_buffer(edges), pa.py_buffer(cursors.data)])
    return both.take(_array(np.arange(0, len(both), 2), cursors))


def _items(parts: tuple[Any, ...], cursors: Cursors) -> tuple[pa.Array, Integers, list[pa.Array]]:
    """Arrow's offsets for a list in each record, each item's record, and a column for each part of an item."""
    counts = cursors.count()
    owners: list[Integers] = []
    turns: list[list[pa.Array]] = []
    going = np.flatnonzero(counts)
    while len(going) or not turns:  # even a turn over no record gives the columns their types
        if len(turns) >= _LONG_LIST and len(going) < _FEW_LISTS:
            cursors.doubted[going] = True
            break
        moved = cursors.copy_of(going)
        turns.append([_value(part, moved) for part in parts])
        owners.append(going)
        cursors.at[going] = moved.at
        cursors.doubted[going] |= moved.doubted
        going = going[(counts[going] > len(turns)) & ~cursors.doubted[going]]
    after_items = cursors.where(counts > 0)
    after_items.doubt(after_items.long() != 0)  # other writers may go on with a second block
    owner = np.concatenate(owners)
    order = np.argsort(owner, kind="stable")
    offsets = np.searchsorted(owner[order], np.arange(len(counts) + 1)).astype(np.int32)
    columns = [pa.concat_arrays(column).take(order) for column in zip(*turns, strict=True)]
    return pa.array(offsets, mask=np.append(~cursors.present, False)), owner[order], columns


def _map(parts: tuple[Any, ...], cursors: Cursors) -> pa.MapArray:
    offsets, owners, [keys, values] = _items(parts, cursors)
    pairs = np.sort(owners * len(keys) + keys.dictionary_encode().indices.to_numpy())
    cursors.doubted[pairs[1:][pairs[1:] == pairs[:-1]] // len(keys)] = True  # a key that is given twice
    return pa.MapArray.from_arrays(offsets, keys, values)
