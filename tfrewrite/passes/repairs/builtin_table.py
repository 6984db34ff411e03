"""Which ops, types and ranks the stock converter and LiteRT take. `benchmarks/census/measure.py` measures that."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import Any

import tensorflow as tf

FILE = Path(__file__).with_suffix(".json")
_TABLE: dict[str, dict[str, Any]] = json.loads(FILE.read_text("utf-8"))


def converts(op: str) -> bool:
    """With its usual types and attributes, and an unknown batch."""
    return op in _TABLE


@cache
def native_types(op: str, attr: str) -> list[tf.DType] | None:
    """The real and integer types that the builtin takes for a type attribute, or None if that was not measured."""
    names = _TABLE.get(op, {}).get(attr)
    return names and [tf.as_dtype(name) for name in names]


def max_rank(op: str) -> int | None:
    """None if no limit was found."""
    return _TABLE.get(op, {}).get("rank")
