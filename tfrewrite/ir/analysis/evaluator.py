"""Computes an op on constants: the common ones in NumPy, and the others with TensorFlow's kernel in a child process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir.graph import Node
from tfrewrite.support import tf_private
from tfrewrite.support.isolation import jobs

_ON_FLOATS: dict[str, Callable[..., Any]] = {
    "RealDiv": np.divide,
    "Sqrt": np.sqrt,
    "Rsqrt": lambda x: 1 / np.sqrt(x),
    "Exp": np.exp,
    "Log": np.log,
}
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{"Add": np.add, "AddV2": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative},
    **{"Square": np.square, "Maximum": np.maximum, "Minimum": np.minimum, "Cast": np.asarray},
    **{"Fill": np.full, "BroadcastTo": np.broadcast_to, "Transpose": np.transpose, "Tile": np.tile},
    "ConcatV2": lambda *operands: np.concatenate(operands[:-1], operands[-1]),
}
_RESHAPES = ("Reshape", "ExpandDims", "Squeeze", "StopGradient", "Snapshot")


def evaluate(node: Node, operands: list[np.ndarray], seconds: float) -> list[np.ndarray] | None:
    """None if the op fails, as it would at run time too. The node's outputs must have static shapes."""
    try:
        if (array := _in_numpy(node, operands)) is not None:
            return [array]
        attrs = {attr.name: node.raw_attr(attr.name) for attr in tf_private.op_def(node.op).attr}
        dtypes = [value.dtype for value in node.inputs]
        arrays: list[np.ndarray] | None = jobs.call(_run_kernel, node.op, attrs, operands, dtypes, seconds=seconds)
    except (ValueError, jobs.ChildFailed):
        return None
    return arrays


def _in_numpy(node: Node, operands: list[np.ndarray]) -> np.ndarray | None:
    result: Any = node.outputs[0]
    if node.op in _RESHAPES:
        return np.reshape(operands[0], result.shape)
    if any(array.dtype.kind not in "fi" for array in operands):
        return None
    if node.op == "Pack":
        return np.stack(operands, node.attr("axis"))
    function = _ON_NUMBERS.get(node.op) or (_ON_FLOATS.get(node.op) if result.dtype.is_floating else None)
    with np.errstate(all="ignore"):
        return None if function is None else np.asarray(function(*operands)).astype(result.dtype.as_numpy_dtype)


def _run_kernel(op: str, attrs: dict[str, Any], operands: list[np.ndarray], dtypes: list[tf.DType]) -> Any:
    config = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
    try:
        with tf.Graph().as_default() as graph, tf.compat.v1.Session(config=config) as session:
            inputs = list(map(tf.constant, operands, dtypes))
            return list(map(np.asarray, session.run(graph.create_op(op, inputs, attrs=attrs).outputs)))
    except (ValueError, TypeError, NotImplementedError, tf.errors.OpError):
        return None
