"""Changes to an input that the original accepts, each aimed at a path that it may not have taken."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfrewrite.verification.coverage import LONG_LOOP
from tfrewrite.verification.feeds import Generator, Override, Plan

_WIDE = 4.0
_SHORTEST_SIGNAL = 256
_TESTS_FOR_NAN = {"IsNan", "IsFinite", "IsInf"}
_PERIODIC = {"Sin", "Cos", "FloorMod", "Mod", "TruncateMod"}
_TAKING_ANY_ID = _PERIODIC | {"AsString", "BitwiseAnd", "BitwiseXor", "RightShift", "Unique", "LookupTableFindV2"}
_TAKING_SMALL_IDS = {"ToFloat", "Range", "Fill", "Less", "LessEqual", "Greater", "GreaterEqual", "Bincount"}


def usual_data(plan: Plan, generator: Generator) -> Iterator[Plan]:
    """Values that users have, far from 1. Each kind goes to all inputs that may hold it at once."""
    for kind in ("pixels", "samples", "timestamps", "large ids", "missing"):
        names = [name for name in generator.dtypes if _may_hold(kind, name, plan, generator)]
        override = Override("padded", math.nan) if kind == "missing" else Override(kind)
        if names:
            yield replace(plan, overrides=(*plan.overrides, *((name, override) for name in names)))


def _may_hold(kind: str, name: str, plan: Plan, generator: Generator) -> bool:
    dtype, clues, shape = generator.dtypes[name], generator.clues[name], plan.shapes[name]
    if clues.id_bound:
        return False
    if dtype in (tf.int32, tf.int64):
        takes_any = clues.readers & _TAKING_ANY_ID and not clues.readers & _TAKING_SMALL_IDS
        return kind in ("timestamps", "large ids") and bool(takes_any)
    return dtype in (tf.float32, tf.float64) and {
        "pixels": math.prod(shape) > 1,
        "samples": len([size for size in shape if size > 3]) == 1 and max(shape) >= _SHORTEST_SIGNAL,
        "timestamps": bool(clues.readers & _PERIODIC),
        "missing": bool(clues.readers & _TESTS_FOR_NAN),
    }.get(kind, False)


def emptying_values(plan: Plan, generator: Generator) -> Iterator[Plan]:
    """Inputs that are likely to leave a mask or a selection with nothing in it."""
    names = [name for name, dtype in generator.dtypes.items() if dtype.is_floating or dtype.is_integer]
    for override in (Override("filled", 0), Override("shifted", -9), Override("shifted", 9)):
        chosen = (name for name in names if override.kind == "filled" or generator.dtypes[name].is_floating)
        yield replace(plan, overrides=(*plan.overrides, *((name, override) for name in chosen)))


def edge_values(plan: Plan, generator: Generator) -> Iterator[Plan]:
    """Worth a run in any model: both values of a flag, a count of 0, and what the graph compares an input with."""
    per_input = [list(_edges_of(name, plan, generator)) for name in generator.dtypes]
    yield from filter(None, itertools.chain(*itertools.zip_longest(*per_input)))


def _edges_of(name: str, plan: Plan, generator: Generator) -> Iterator[Plan]:
    dtype, clues = generator.dtypes[name], generator.clues[name]
    is_scalar = clues.shape is not None and set(clues.shape) <= {1}
    if dtype == tf.bool:
        yield from (plan.overridden(name, "filled", value) for value in (False, True))
    elif dtype == tf.string:
        return
    elif is_scalar:
        values = [*([0, 1] if dtype.is_integer else []), *_near(clues.compared, dtype)]
        yield from (plan.overridden(name, "filled", value) for value in dict.fromkeys(values))
    else:
        yield from (plan.overridden(name, "padded", value) for value in clues.compared[:2])
        if dtype.is_floating and not clues.id_bound:
            yield plan.overridden(name, "scaled", _WIDE)


def _near(values: Sequence[float], dtype: tf.DType) -> Iterator[float]:
    for value in values:
        step = 1 if dtype.is_integer else max(abs(value), 1) / 8
        yield from (value, value + step, value - step)


def aimed_values(plan: Plan, generator: Generator, thresholds: Sequence[float]) -> Iterator[Plan]:
    """For branches and loops that depend on the data. `thresholds` are the constants in their conditions."""
    numeric = {name: dtype for name, dtype in generator.dtypes.items() if dtype not in (tf.string, tf.bool)}
    for kind, value in (("filled", 0), ("filled", 1), ("shifted", 3), ("shifted", -3)):
        yield from (plan.overridden(name, kind, value) for name in numeric)
    for name, dtype in numeric.items():
        yield plan.overridden(name, *(("filled", LONG_LOOP + 5) if dtype.is_integer else ("scaled", 1 / 64)))
    for threshold in thresholds:
        for name, dtype in numeric.items():
            yield from (plan.overridden(name, "filled", value) for value in _near([threshold], dtype))
        for group in generator.groups(plan) if threshold == int(threshold) and threshold > 1 else ():
            yield from (plan.resized(dict.fromkeys(group, int(threshold) + step)) for step in (0, 1))


def mixed(plans: Sequence[Plan]) -> Iterator[Plan]:
    """Two changes at once, with new random values, for a branch inside another."""
    rng = np.random.default_rng(0)
    for seed in itertools.count(1):
        first, second = (plans[index] for index in rng.integers(0, len(plans), 2))
        yield replace(combined(first, second), seed=seed)


def combined(first: Plan, second: Plan) -> Plan:
    return replace(first, overrides=(*first.overrides, *second.overrides))
