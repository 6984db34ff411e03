"""Keeps infinite constants from the converter, which makes the largest float of each."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from tfrewrite.ir import calls, traits
from tfrewrite.ir.analysis.activations import Activations, is_product, reached
from tfrewrite.ir.analysis.constants import Constants, Folding
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module
from tfrewrite.passes.context import Context
from tfrewrite.passes.litert.zero_buffers import looped_zero
from tfrewrite.passes.repairs.carriers import MOVING_OPS
from tfrewrite.passes.repairs.repairer import frozen_variables, record
from tfrewrite.support.words import words

_MAKING_NO_INFINITY = MOVING_OPS | words("Sin Cos Tanh Sigmoid Sqrt Abs Neg Maximum Minimum Floor Ceil Round Range")
_ABSORBING = words("Softmax Exp Sigmoid Tanh MaxPool")
"""They make the same of the largest float as of infinity, as long as TensorFlow's answer is a number."""


def hide_infinite_constants(module: Module, context: Context) -> bool:
    """Has the model make each from its bits at run time. The converter leaves one BITCAST of that.

    SelectV2(mask, x, -inf)   becomes   SelectV2(mask, x, Bitcast(Bitcast(-inf, int32) + hidden_zero, float32))
    """
    constants = Folding(context.options.time_limit, frozen_variables(module, context)).likely
    uses = {value: users for value in _float_constants(module, constants) if (users := _readers(value, constants))}
    infinite = [value for value in uses if _holds_infinity(value, constants)]
    if infinite:
        activations = Activations(module)
        infinite = [value for value in infinite if not _is_absorbed(value, activations)]
    repaired = {each.origin for each in module.notes.repairs}
    for value in infinite:
        hidden = _hidden(Builder.replacing(module, value.node), value, context.options.enable_dynamic_update_slice)
        for user in uses[value]:
            user.set_inputs([hidden if each is value else each for each in user.inputs])
        if value.node.origin not in repaired:
            record(module, value.node, "made its infinity at run time")
    return bool(infinite)


def _float_constants(module: Module, constants: Constants) -> list[Value]:
    """Without a loop's invariant arguments and results: those are hidden before the loop."""
    values: list[Value] = []
    for node in module.editable():
        values += node.outputs if not calls.is_loop(node) else ()
        values += node.bodies[0].args if calls.is_call(node) else ()
    return [value for value in values if value.dtype and value.dtype.is_floating and constants.includes(value)]


def _readers(value: Value, constants: Constants) -> list[Node]:
    """The users at which the converter's folding ends. The weights of a product are taken to be finite."""

    def reads(user: Node) -> bool:
        if user is user.body.exit:
            return user.body.owner is None or not calls.is_call(user.body.owner)
        is_folded = not user.bodies and user.outputs and constants.includes(user.outputs[0])
        return not (is_folded or calls.is_call(user) or is_product(user))

    return list(filter(reads, value.users))


def _holds_infinity(value: Value, constants: Constants) -> bool:
    """Computing a constant may take a process, so that is left out where finite numbers are only moved."""
    value = constants.resolve(value)
    if value.node.op in _MAKING_NO_INFINITY or value.node.op in traits.PASS_THROUGH:
        floats = (each for each in value.node.inputs if each.dtype.is_floating and constants.includes(each))
        if not any(_holds_infinity(each, constants) for each in floats):
            return False
    array = constants.array(value)
    return array is not None and bool(np.isinf(array).any())


def _is_absorbed(value: Value, activations: Activations) -> bool:
    """Whether it only masks a network's activations, as before the Softmax of attention."""
    affected = reached([value], activations.targets, lambda each: _absorbs(each.node, activations))
    return all(
        activations.feeds_network(each)
        and not any(is_product(user) or user.op in traits.COMPARISONS or _is_output(user) for user in each.users)
        for each in affected
    )


def _is_output(user: Node) -> bool:
    return user is user.body.exit and user.body.owner is None


def _absorbs(node: Node, activations: Activations) -> bool:
    return node.op in _ABSORBING and activations.includes(node.outputs[0])


def _hidden(b: Builder, value: Value, may_update_slices: bool) -> Value:
    """The converter folds XlaDynamicUpdateSlice only once the Bitcast has become a builtin, which it cannot fold."""
    zero = b.op("XlaDynamicUpdateSlice", [0], [0], [0]) if may_update_slices else looped_zero(b)
    floats, integers = (tf.float64, tf.int64) if value.dtype == tf.float64 else (tf.float32, tf.int32)
    bits = b.op("Bitcast", b.cast(value, floats), type=integers)
    return b.cast(b.op("Bitcast", b.add(bits, b.cast(b.reshape(zero, []), integers)), type=floats), value.dtype)
