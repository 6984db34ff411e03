"""Turns the tensors that --constant_inputs names into constants."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import compatible, is_static
from tfrewrite.ir.graph import Value
from tfrewrite.ir.module import Module
from tfrewrite.support.diagnostics import ModelError
from tfrewrite.support.shapes import format_shape


def make_constant(module: Module, value: Value, name: str, text: str) -> None:
    """One number fills a tensor of static shape."""
    array = _parsed(value, name, text)
    if not array.ndim and is_static(value.shape):
        array = np.full(value.shape, array)  # type: ignore[arg-type]
    if not compatible(array.shape, value.shape):
        raise ModelError(
            f"--constant_inputs: '{name}' is given {format_shape(array.shape)}, and has {format_shape(value.shape)}."
        )
    node = value.node
    constant = Builder(module, node.body, node.name, node.origin).constant(array, value.dtype)
    constant.node.add_controls(node.controls)  # they keep it in its TF1 frame or branch
    if len(node.outputs) > 1:
        value.replace_with(constant)
    else:
        node.replace_with([constant])
        node.body.rename(constant.node, node.name)


def _parsed(value: Value, name: str, text: str) -> np.ndarray:
    dtype = value.dtype
    try:
        if dtype == tf.string and not text.startswith("["):
            return np.array(text.encode(), object)
        given: Any = np.array(json.loads(text if dtype == tf.string else text.lower(), parse_constant=float))
        if dtype == tf.string:
            return np.char.encode(given).astype(object)
        with np.errstate(all="ignore"):
            array = given.astype(dtype.as_numpy_dtype)
        if given.dtype.kind in "biuf" and (dtype.is_floating or dtype.is_complex or (array == given).all()):
            return np.asarray(array)
    except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
        pass
    raise ModelError(f"--constant_inputs: '{name}' is {value.type}, and '{text}' is no such value.")
