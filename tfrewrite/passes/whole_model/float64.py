"""Computes in float32 what the model computes in float64, and in complex64 what it does in complex128.

Inputs, outputs, variables and the functions of signatures keep their types. Casts stand where the two sides meet.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ir import calls, traits
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.repairs.repairer import record
from tfrewrite.support import tf_private

_NARROWER = {tf.float64: tf.float32, tf.complex128: tf.complex64}
# Their types say how bytes are laid out, or what the caller feeds.
_FIXED_OPS = ("Placeholder", "Bitcast", "Decode", "Parse", "Serialize", "Deserialize", "Fingerprint", "XlaCallModule")
_HANDLE_OPS = ("Identity", "IdentityN", "AddN", "ZerosLike", "Shape", "StopGradient", "Switch", "Merge")
_VARIABLE_ARITHMETIC = {"AssignAddVariableOp": "AddV2", "AssignSubVariableOp": "Sub", "ResourceGather": "GatherV2"}
# These convert with either type, so they take their input as it comes. Each has its attribute for that type.
_INDIFFERENT_OPS = {"Cast": "SrcT", "Shape": "T", "Size": "T", "Rank": "T"}
_PASSING_OPS = ("Identity", "IdentityN", "Const", "ExpandDims", "Squeeze", *_INDIFFERENT_OPS)


def narrow_float64(module: Module, context: Context) -> bool:
    """Computes in float32 between float64 inputs and outputs.

    Before: y = Exp[float64](x)
    After:  y = Cast(Exp[float32](Cast(x)))
    """
    nodes = list(module.walk())
    if not any(calls.carries(node, *_NARROWER) for node in nodes):
        return False
    in_frames = calls.nodes_in_frames(module.graph)
    fixed = {node for node in nodes if node in in_frames or _is_fixed(node)}
    if blocker := _fixed_list_user(nodes, fixed):
        module.notes.warn(f"float64 stays: {blocker.op} {blocker.origin} may share a list of it with other ops.")
        return False
    split = [n for n in nodes if n.op in _VARIABLE_ARITHMETIC and n not in in_frames and calls.carries(n, *_NARROWER)]
    for node in split:
        fixed.update(_split_variable_op(module, node))
    narrowed = _choose(list(module.walk()), fixed)
    _Narrowing(module, narrowed).run()
    return bool(narrowed or split)


def _split_variable_op(module: Module, node: Node) -> list[Node]:
    """Takes the arithmetic out of an op on a variable, so that it can be narrowed. Returns the read and the write."""
    b, (handle, operand) = Builder.replacing(module, node), node.inputs
    read = b.op("ReadVariableOp", handle, dtype=node.attr("dtype"))
    if node.op == "ResourceGather":
        batch_dims = node.attr("batch_dims")
        node.replace_with([b.op("GatherV2", read, operand, batch_dims, batch_dims=batch_dims)])
        return [read.node]
    write = b.node("AssignVariableOp", handle, b.op(_VARIABLE_ARITHMETIC[node.op], read, operand))
    node.replace_with([], [write])
    return [read.node, write]


def _is_fixed(node: Node) -> bool:
    if node.bodies:  # a signature's function is loaded by name
        return node.body.owner is None and node.bodies[0].is_public
    op_def = tf_private.op_def(node.op)
    if op_def is None or node.op.startswith(_FIXED_OPS) or (calls.is_stateful(node) and not traits.is_random(node.op)):
        return True
    if calls.carries(node, tf.variant):
        return not (traits.is_list_op(node.op) or node.op.startswith("Optional") or node.op in _HANDLE_OPS)
    if any(tf.as_dtype(arg.type) in _NARROWER for arg in (*op_def.input_arg, *op_def.output_arg) if arg.type):
        return True
    return any("func" in attr.type or not _allows_narrowing(node, attr) for attr in op_def.attr)


def _allows_narrowing(node: Node, attr: Any) -> bool:
    allowed = attr.allowed_values.list.type
    return not allowed or all(_NARROWER[dtype].as_datatype_enum in allowed for dtype in _wide_types(node, attr))


def _wide_types(node: Node, attr: Any) -> list[tf.DType]:
    found = [node.attr(attr.name)] if attr.type == "type" else node.attr(attr.name) if attr.type == "list(type)" else []
    return [dtype for dtype in found or () if dtype in _NARROWER]


def _names_wide_type(node: Node) -> bool:
    """A list op may, without reading or making a value of it."""
    op_def = tf_private.op_def(node.op)
    return calls.carries(node, *_NARROWER) or any(_wide_types(node, attr) for attr in (op_def.attr if op_def else ()))


def _fixed_list_user(nodes: list[Node], fixed: set[Node]) -> Node | None:
    """No cast reaches into a list, so all who share one must change together."""
    users = [node for node in nodes if calls.carries(node, tf.variant)]
    if not any(not node.bodies and node not in fixed and _names_wide_type(node) for node in users):
        return None
    leaving = (node for node in users if any(v.dtype == tf.variant and v in v.body.results for v in node.outputs))
    return next((n for n in users if n in fixed), None) or next((n for n in leaving if n.body.owner is None), None)


def _choose(nodes: list[Node], fixed: set[Node]) -> dict[Node, None]:
    """The nodes to retype, with the entries and exits of their bodies."""
    chosen: dict[Node, None] = {}
    for node in nodes:
        if node.bodies and node not in fixed and calls.carries(node, *_NARROWER):
            chosen.update(dict.fromkeys([node, *(end for body in node.bodies for end in (body.entry, body.exit))]))
    for node in reversed(nodes):
        if node.bodies or node in fixed or not _names_wide_type(node):
            continue
        # One that only hands a value to the wide side belongs to that side.
        users = (user for value in node.outputs if value.dtype in _NARROWER for user in value.users)
        if node.op not in _PASSING_OPS or any(user in chosen for user in users):
            chosen[node] = None
    return dict.fromkeys(node for node in [*nodes, *chosen] if node in chosen)


class _Narrowing:
    def __init__(self, module: Module, narrowed: dict[Node, None]) -> None:
        self._module = module
        self._narrowed = narrowed
        self._casts: dict[Value, Value] = {}

    def run(self) -> None:
        inputs = [(node, place, v) for node in self._narrowed for place, v in enumerate(node.inputs)]
        entering = [(node, place) for node, place, v in inputs if v.dtype in _NARROWER and v.node not in self._narrowed]
        changed = [(v, v.dtype) for node in self._narrowed for v in node.outputs if v.dtype in _NARROWER]
        for value, wide in changed:
            value.dtype = _NARROWER[wide]
        for node in self._narrowed:
            self._retype(node)
        for node, place in entering:
            self._feed(node, place, _NARROWER[node.inputs[place].dtype])
        for value, wide in changed:
            for user in [user for user in value.users if user not in self._narrowed]:
                for place in [place for place, each in enumerate(user.inputs) if each is value]:
                    self._feed(user, place, wide)
        self._report()

    def _retype(self, node: Node) -> None:
        for body in node.bodies:
            body.is_public = False  # the original stays for Python's callers
        if node.op == "Const":
            node.set_attr("value", tf.make_tensor_proto(self._narrow_constant(node)))
        op_def = tf_private.op_def(node.op)
        for attr in op_def.attr if op_def else ():
            if _wide_types(node, attr):
                old = node.attr(attr.name)
                is_list = isinstance(old, list)
                node.set_attr(attr.name, [_NARROWER.get(each, each) for each in old] if is_list else _NARROWER[old])
        if calls.carries(node, tf.variant) and node.proto.HasField("experimental_type"):
            node.proto = type(node.proto).FromString(node.proto.SerializeToString())
            node.proto.ClearField("experimental_type")

    def _narrow_constant(self, node: Node) -> np.ndarray:
        """A guard such as 1e-300 must not become 0, nor 1e300 infinite."""
        wide, limits = tf.make_ndarray(node.attr("value")), np.finfo(np.float32)
        if wide.dtype.kind == "f":
            held = np.where(np.isfinite(wide), np.sign(wide) * np.clip(np.abs(wide), limits.tiny, limits.max), wide)
            if not np.array_equal(held, wide, equal_nan=True):
                self._module.notes.warn(f"The constant {node.origin} is beyond the range of float32, and is clamped.")
            wide = held
        return np.asarray(wide, node.outputs[0].dtype.as_numpy_dtype)

    def _feed(self, user: Node, place: int, dtype: tf.DType) -> None:
        """Makes an input arrive as this type."""
        value = user.inputs[place]
        if user.op in _INDIFFERENT_OPS:
            user.set_attr(_INDIFFERENT_OPS[user.op], value.dtype)
            return
        if value not in self._casts:
            b = Builder(self._module, value.body, "narrowing", value.node.origin)
            self._casts[value] = b.cast(value, dtype)
        user.set_input(place, self._casts[value])

    def _report(self) -> None:
        for node in self._narrowed:
            if node.is_alive and node.op not in _PASSING_OPS and not node.bodies:
                record(self._module, node, "narrowed to float32")
