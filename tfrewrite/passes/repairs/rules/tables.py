"""Lookups in tables whose contents are known. LiteRT's own tables go from string to int64 and back, and no further."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir.analysis import tables
from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs import indexing as ix
from tfrewrite.passes.repairs.building import RepairBuilder
from tfrewrite.passes.rule import Declined, RuleSet

RULES = RuleSet()

_BUILTIN_TYPES = ((tf.string, tf.int64), (tf.int64, tf.string))
_KNOWN = "Constants, the checkpoint or an asset fill the table, nothing else writes it, and the builtin table lacks it."


def _is_builtin(table: Node, known: tables.Tables) -> bool:
    has_its_types = (table.attr("key_dtype"), table.attr("value_dtype")) in _BUILTIN_TYPES
    return table.op == "HashTableV2" and has_its_types and all("ImportV2" in each.op for each in known.writers(table))


def _contents(b: RepairBuilder, handle: Value) -> tables.Table | None:
    """None where the converter makes a builtin table."""
    known, table = b.context.tables, tables.table_behind(handle)
    if known is None or (table and _is_builtin(table, known)):
        return None
    try:
        return known.read(handle)
    except tables.UnknownTable as reason:
        raise Declined(str(reason)) from None


@RULES.add(*tables.SIZES, action="replaced by a constant", when=_KNOWN)
def size(b: RepairBuilder, node: Node, handle: Value) -> Value | None:
    table = _contents(b, handle)
    return None if table is None else b.constant(len(table.keys), tf.int64)


@RULES.add(*tables.FINDS, action="replaced by a bisection, or for strings by a builtin table", when=_KNOWN)
def find(b: RepairBuilder, node: Node, handle: Value, wanted: Value, default: Value) -> Any:
    if (table := _contents(b, handle)) is None:
        return None
    if wanted.dtype == tf.string and default.dtype == tf.int64 and table.values.ndim == 1 and default.rank == 0:
        return _builtin_lookup(b, table.keys, table.values, wanted, default)
    if wanted.dtype == tf.string:
        places = _builtin_lookup(b, table.keys, np.arange(len(table.keys)), wanted, b.constant(-1, tf.int64))
    else:
        (places,) = b.trace(_places, b.constant(table.keys, wanted.dtype), wanted)
    if default.dtype != tf.string:
        return b.trace(_values_at, b.constant(table.values, default.dtype), places, default)
    if table.values.ndim > 1 or default.rank != 0:
        raise Declined("its table holds vectors of strings, or each key has a default of its own")
    return _builtin_lookup(b, np.arange(len(table.keys)), table.values, b.cast(places, tf.int64), default)


def _places(keys: Any, wanted: Any) -> Any:
    """-1 for a key that is missing."""
    places = ix.flat(ix.search(tf.expand_dims(keys, 0), tf.expand_dims(ix.flat(wanted), 0)))
    is_there = (places < ix.size(keys)) & tf.equal(tf.gather(ix.with_spare_row(keys), places), ix.flat(wanted))
    return tf.reshape(tf.where(is_there, places, -1), tf.shape(wanted))


def _values_at(values: Any, places: Any, default: Any) -> Any:
    places = tf.cast(places, tf.int32)
    found = tf.gather(ix.with_spare_row(values), tf.maximum(places, 0))
    return tf.where(places >= 0 if values.shape.rank == 1 else tf.expand_dims(places, -1) >= 0, found, default)


def _builtin_lookup(b: RepairBuilder, keys: np.ndarray, values: np.ndarray, wanted: Value, default: Value) -> Value:
    """The table is filled where it is read, so no loader has to know of it. Only the first filling does any work."""
    name = hashlib.sha256(repr((keys.tolist(), values.tolist())).encode()).hexdigest()
    handle = b.op("HashTableV2", shared_name=f"table_{name}", key_dtype=wanted.dtype, value_dtype=default.dtype)
    b.wait_for(
        [b.node("LookupTableImportV2", handle, b.constant(keys, wanted.dtype), b.constant(values, default.dtype))]
    )
    found = b.op("LookupTableFindV2", handle, wanted, default)
    return b.reshape(found, b.shape(wanted))
