"""The fused recurrent cells of tf.contrib.rnn, written out."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfrewrite.ir.graph import Node, Value
from tfrewrite.ops import Tensor
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.rule import FLOAT32, RuleSet, Stage

RULES = RuleSet()

_ERROR = 2e-6


@RULES.add("LSTMBlockCell", action="replaced by MatMul and its gates", error=_ERROR, types=FLOAT32)
def lstm_block_cell(b: RepairBuilder, node: Node, x: Value, cell: Value, h: Value, *parameters: Value) -> list[Value]:
    weights, input_peephole, forget_peephole, output_peephole, bias = parameters
    gates = b.node("Split", 1, b.op("MatMul", b.concat([x, h], 1), weights) + bias, num_split=4).outputs
    i, candidate, f, o = (gates[place] for place in ((0, 2, 1, 3) if node.op == "BlockLSTMV2" else range(4)))

    def gate(value: Value, state: Value, peephole: Value) -> Value:
        return b.op("Sigmoid", value + state * peephole if node.attr("use_peephole") else value)

    i, f = gate(i, cell, input_peephole), gate(b.add(f, node.attr("forget_bias", 0)), cell, forget_peephole)
    candidate = b.op("Tanh", candidate)
    cell = b.mul(candidate, i) + cell * f
    if (clip := node.attr("cell_clip")) > 0:
        cell = b.clip(cell, -clip, clip)
    o, squashed = gate(o, cell, output_peephole), b.op("Tanh", cell)
    return [i, cell, f, o, candidate, squashed, squashed * o]


@RULES.add("GRUBlockCell", action="replaced by MatMul and its gates", error=_ERROR, types=FLOAT32, traced=True)
def gru_block_cell(
    x: Tensor, h: Tensor, gate_weights: Tensor, weights: Tensor, gate_bias: Tensor, bias: Tensor
) -> list[Tensor]:
    reset, update = tf.split(tf.sigmoid(tf.concat([x, h], 1) @ gate_weights + gate_bias), 2, axis=1)
    candidate = tf.tanh(tf.concat([x, h * reset], 1) @ weights + bias)
    return [reset, update, candidate, update * (h - candidate) + candidate]


@RULES.add(
    "BlockLSTM", "BlockLSTMV2", action="replaced by a loop", error=_ERROR, types=FLOAT32, stage=Stage.BEFORE_LISTS
)
def block_lstm(
    b: RepairBuilder, node: Node, steps: Value, xs: Value, cell: Value, h: Value, *parameters: Value
) -> list[Value | None]:
    """The loop writes lists, so that it is lowered like any other. Steps that do not run stay zero."""
    length, steps = b.sizes(xs, 3)[0], b.cast(steps, tf.int32)
    row = b.tensor(b.sizes(cell, 2))
    declared = [-1 if size is None else size for size in cell.shape or (None, None)]
    wanted = [value.index for value in node.outputs if value.users]

    def step(inner: Any, variables: list[Value]) -> list[Value]:
        time, cell, h, *lists = variables
        outputs = lstm_block_cell(
            inner, node, inner.gather(inner.capture(xs), time), cell, h, *map(inner.capture, parameters)
        )
        lists = [inner.op("TensorListSetItem", each, time, outputs[index]) for each, index in zip(lists, wanted)]
        return [inner.add(time, 1), outputs[1], outputs[6], *lists]

    empty = [b.op("TensorListReserve", declared, length, element_dtype=tf.float32) for _ in wanted]
    lists = b.loop([0, cell, h, *empty], lambda test, now: test.op("Less", now[0], test.capture(steps)), step)[3:]
    stacked = {
        index: b.op("TensorListStack", each, row, element_dtype=tf.float32) for index, each in zip(wanted, lists)
    }
    return [stacked.get(index) for index in range(len(node.outputs))]
