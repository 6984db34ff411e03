"""LiteRT's Python binding cannot read an empty output whose size was found at run time: "Invalid tensor size".

Such a result keeps its memory, which the binding takes for a fault. That of a Squeeze is planned anew for each size.
"""

import tensorflow as tf

from tfrewrite.ir import calls
from tfrewrite.ir.analysis.sizes import Sizes
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.facts import is_static
from tfrewrite.ir.graph import Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context

_SIZED_BY_OPERANDS = ("Reshape", "Slice", "StridedSlice", "SplitV", "Tile", "Pad", "PadV2", "BroadcastTo")
_MAX_SQUEEZED_RANK = 8
_PLANNED = ("GatherV2", "MatMul", "Softmax")
"""These stay the last op, where the converter moves an elementwise one in front of a Reshape."""


def copy_empty_outputs(module: Module, context: Context) -> bool:
    """Copies each output that may be empty, if only for an empty batch, and whose op may keep its memory.

    Before: y = Slice(x, begin, size)
    After:  y = Squeeze(ExpandDims(Slice(x, begin, size)))
    """
    ports = [port for signature in module.signatures.values() for port in signature.outputs.values()]
    values = dict.fromkeys(_made_by(module.tensor(port.tensor)) for port in ports)
    opened = [each for each in values if not is_static(each.shape) and _may_keep_memory(each)]
    if not opened or not (module.has_lowered_lists or context.rules):
        return False
    sizes = Sizes(module)
    empty = [each for each in opened if _is_sized_at_run_time(each) or sizes.empty_axes(each)]
    for value in empty:
        _copy(Builder(module, value.body, value.node.name, value.node.origin), value)
    return bool(empty)


def _is_sized_at_run_time(value: Value) -> bool:
    node = value.node
    if value.rank is None:
        return node.op in _SIZED_BY_OPERANDS
    return bool(node.bodies) or (node.op in _SIZED_BY_OPERANDS and not all(v.fact.is_constant for v in node.inputs[1:]))


def _copy(b: Builder, value: Value) -> None:
    node, users = value.node, list(value.users)
    # What the reshape asks for, since the shape that TensorFlow states for a result is not always true.
    asked = [size if isinstance(size, int) else -1 for size in node.inputs[-1].fact.items or ()]
    if node.op == "Reshape" and asked.count(-1) == 1 and 0 not in asked:  # with a constant shape it is planned too
        node.set_input(1, b.constant(asked, node.inputs[1].dtype))
        return
    copy = b.op("Squeeze", b.expand(value), squeeze_dims=[0])
    for user in users:
        if user is value.body.exit or user.op in ("Identity", "IdentityN"):
            user.set_inputs([copy if each is value else each for each in user.inputs])


def _may_keep_memory(value: Value) -> bool:
    node = value.node
    if not node.inputs or node.op in _PLANNED or value.dtype in (tf.string, tf.variant, tf.resource, None):
        return False
    if len(value.shape or ()) >= _MAX_SQUEEZED_RANK:
        return False
    before = node.inputs[0].source().node.op
    if node.op == "Transpose":  # the converter drops one that changes nothing, and two that cancel
        order = node.inputs[1].fact.items or ()
        return before == "Transpose" or order == tuple(range(len(order))) or 1 in (value.shape or ())
    return (node.op, before) != ("Squeeze", "ExpandDims") and not (
        node.op == "Reshape" and node.inputs[1].node.op == "Const"
    )


def _made_by(value: Value) -> Value:
    while calls.is_call((value := value.source()).node):
        value = value.node.bodies[0].results[value.index]
    return value
