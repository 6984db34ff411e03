"""Loops, branches, calls and assertions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.passes.stablehlo.arrays import Array
from tfrewrite.passes.stablehlo.interpreter import BrokenAssertion, Interpreter, rule
from tfrewrite.passes.stablehlo.rules import layout
from tfrewrite.passes.stablehlo.vhlo import Op, Region


@rule("call", "composite")
def _call(run: Interpreter, op: Op, *operands: Array) -> list[Array]:
    return run.run(run.program.functions[op["callee" if op.name == "call" else "decomposition"]], operands)


@rule("optimization_barrier", "@Sharding", "@annotate_device_placement", "@LayoutConstraint")
def _unchanged(run: Interpreter, op: Op, *operands: Array) -> list[Array]:
    return list(operands)


@rule("after_all", "create_token")
def token(run: Interpreter, *_: Any) -> Array:
    """It orders effects, and no op that is raised has one."""
    return Array.constant(run.sizes, np.array(False))


@rule("@shape_assertion")
def _shape_assertion(run: Interpreter, op: Op, holds: Array, *shown: Array) -> list[Array]:
    if holds.scalar is False:
        message = op["error_message"].split(" Please see http")[0].rstrip("., ")
        for place, each in enumerate(shown):
            message = message.replace(f"{{{place}}}", "?" if each.scalar is None else str(each.scalar))
        raise BrokenAssertion(message)
    run.demands += holds.implies
    run.sizes.assume(holds.implies)
    return []


@rule("case", "if")
def _branch(run: Interpreter, op: Op, index: Array) -> list[Any]:
    """An index that is out of range takes the last branch."""
    regions = op.regions[::-1] if op.name == "if" else op.regions
    if index.scalar is not None:
        return run.run(regions[index.scalar if 0 <= index.scalar < len(regions) else -1], [])

    def branch(region: Region) -> list[Tensor]:
        with run.sizes.locally():
            return [each.full for each in run.run(region, [])]

    branches = [functools.partial(branch, each) for each in regions]
    if len(regions) == 2:
        return list(tf.nest.flatten(tf.cond(tf.cast(index.core, tf.bool), *branches[::-1])))
    return list(tf.nest.flatten(tf.switch_case(index.core, branches)))


@dataclass(eq=False)
class _Rows(Array):
    """A buffer that a loop only writes rows into. `tensor` is a list, so that the list passes make that linear."""

    @staticmethod
    def holding(x: Array) -> _Rows:
        row = tf.convert_to_tensor(x.shape[1:], tf.int32)
        if x.scalar == 0:
            handle = tf.raw_ops.TensorListReserve(element_shape=row, num_elements=x.shape[0], element_dtype=x.dtype)
        else:
            handle = tf.raw_ops.TensorListFromTensor(tensor=x.full, element_shape=row)
        return _Rows(x.sizes, x.dtype, x.dims, tuple(range(x.rank)), handle)

    def read(self, read: Any, **where: Any) -> Tensor:
        row = tf.convert_to_tensor(self.shape[1:], tf.int32)
        return read(input_handle=self.tensor, element_shape=row, element_dtype=self.dtype, **where)


@rule("dynamic_update_slice")
def _update_slice(run: Interpreter, op: Op, x: Array, update: Array, *indices: Array) -> Array:
    starts = [each.entries()[0] for each in indices]
    if not isinstance(x, _Rows):
        return layout.updated(run, x, update, starts)
    index = run.sizes.number(layout.clamped(x, starts, update.dims)[0])
    old = x.like(x.read(tf.raw_ops.TensorListGetItem, index=index), x.dims[1:])
    row = layout.updated(run, old, update.reshaped(update.dims[1:]), starts[1:])
    return replace(x, tensor=tf.raw_ops.TensorListSetItem(input_handle=x.tensor, index=index, item=row.full))


@rule("while")
def _while(run: Interpreter, op: Op, *initial: Array) -> list[Array]:
    """StableHLO's loops keep the shapes of their variables."""
    condition, body = op.regions
    state = {
        slot: _Rows.holding(first) if _collects_rows(op, slot) else first
        for slot, first in enumerate(initial)
        if body.results[slot] is not body.args[slot]
    }

    def arrays(tensors: Sequence[Tensor]) -> list[Array]:
        found = list(initial)
        for (slot, first), tensor in zip(state.items(), tensors):
            found[slot] = replace(first, tensor=tensor) if isinstance(first, _Rows) else first.like(tensor)
            if first.dtype == tf.int32 and first.scalar is not None and not first.rank and _counts_up(run, body, slot):
                found[slot].items = np.array(run.sizes.unknown(tensor, None, first.scalar), object)
        return found

    def carried(array: Array) -> Tensor:
        return array.tensor if isinstance(array, _Rows) else array.full

    def step(*now: Tensor) -> list[Tensor]:
        with run.sizes.locally():
            run.sizes.assume(run.run(condition, args := arrays(now))[0].implies)
            results = run.run(body, args)
        following = [carried(results[slot]) for slot in state]
        for new, old in zip(following, now):
            new.set_shape(old.shape)
        return following

    last = tf.while_loop(lambda *now: run.run(condition, arrays(now))[0].core, step, list(map(carried, state.values())))
    return [
        x.like(x.read(tf.raw_ops.TensorListStack)) if isinstance(x, _Rows) else x for x in arrays(tf.nest.flatten(last))
    ]


def _collects_rows(loop: Op, slot: int) -> bool:
    condition, body = loop.regions
    arg, result = body.args[slot], body.results[slot]
    if not result.maker or result.maker.name != "dynamic_update_slice" or result.maker.operands[0] is not arg:
        return False
    is_one_row = (result.maker.operands[1].shape or ())[:1] == (1,)
    return is_one_row and (arg.uses, result.uses, condition.args[slot].uses) == (1, 1, 0)


def _counts_up(run: Interpreter, body: Region, slot: int) -> bool:
    if not (step := body.results[slot].maker) or step.name != "add" or body.args[slot] not in step.operands:
        return False
    other = step.operands[step.operands[0] is body.args[slot]].maker
    return bool(other and other.name == "constant" and other["value"] > 0)
