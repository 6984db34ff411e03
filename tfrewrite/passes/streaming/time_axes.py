"""Finds the time axis of each input, and what in the graph depends on the sequence's length."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tfrewrite.ir import traits
from tfrewrite.ir.facts import Fact, is_static
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.ir.module import Module
from tfrewrite.passes.cleanup.fresh_facts import update_facts
from tfrewrite.passes.control_flow import fixed_batch
from tfrewrite.passes.streaming import axes, reads
from tfrewrite.passes.streaming.axes import Place
from tfrewrite.passes.streaming.bounds import Bounds
from tfrewrite.support.diagnostics import Refusal, UsageError

_BLOCKS = (1216, 1472)
"""An unknown length is tried as so many blocks: sizes that no layer has, and that strides of 2 divide."""
_KEEP_THEIR_AXES = (*axes.WINDOWS, *axes.PADS, "SpaceToBatchND", "BatchToSpaceND", "ConcatV2", "Slice", "StridedSlice")

_Seed = tuple[Value, int]


@dataclass(frozen=True)
class Timing:
    input_axes: dict[str, int]
    length: int | None
    """None if the model takes any."""
    varying: set[Value]
    """The values whose shape or numbers change with the length."""
    refusal: Refusal | None
    """The first node that treats some length otherwise than the assumed one."""


def find_timing(module: Module, frames: int) -> Timing:
    """Leaves every input with a fixed shape, which stands in where the length is unknown."""
    ports = next(iter(module.signatures.values())).inputs
    inputs = {name: module.tensor(port.tensor) for name, port in ports.items()}
    shapes: dict[str, Any] = {name: value.declared for name, value in inputs.items()}
    for name in (name for name in shapes if shapes[name] is None):
        raise fixed_batch.unknown_size(name, None, "--stream_frames")

    def assume(stretched: Iterable[tuple[str, int]], blocks: int) -> None:
        long = set(stretched)
        for name, shape in shapes.items():
            sizes = (size or (blocks * frames if (name, axis) in long else 1) for axis, size in enumerate(shape))
            inputs[name].declared = tuple(sizes)
        update_facts(module)

    unknown = [(name, axis) for name, shape in shapes.items() for axis, size in enumerate(shape) if size is None]
    top_rank = max(map(len, shapes.values()), default=0)
    batch_major = [(name, axis) for name, axis in unknown if axis]
    time_major = [(name, axis) for name, axis in unknown if not axis and len(shapes[name]) == top_rank]
    found: dict[str, int] = {}
    for seeds in (_loop_seeds, _padding_seeds, _usual_seeds):
        for guess in (batch_major, time_major):
            if not found:
                assume(guess, _BLOCKS[0])
                found = _traced(seeds(module), inputs)
    if not found:
        raise UsageError(
            "--stream_frames: no loop or causal convolution of the model runs along an axis of its inputs."
        )
    first = next(iter(found))
    found = _traced(_late_seeds(module, inputs[first].shape[found[first]]), inputs) | found  # type: ignore[index]
    for name, axis in unknown:
        if found.get(name) != axis and axis > (found.get(name) == 0):
            raise fixed_batch.unknown_size(name, shapes[name], "Apart from time and batch, --stream_frames")
        if found.get(name) != axis:
            fixed_batch.warn_of_batch(module, name)
    lengths = {shapes[name][axis] for name, axis in found.items()} - {None}
    if len(lengths) > 1:
        raise UsageError(f"--stream_frames: the sequences {', '.join(found)} have different lengths.")
    length = next(iter(lengths), None)
    for name, axis in found.items():
        shapes[name] = (*shapes[name][:axis], length, *shapes[name][axis + 1 :])
    assume(found.items(), _BLOCKS[1])
    other = {value: value.fact for value in _values(module)}
    assume(found.items(), _BLOCKS[0])
    varying = {value for value, fact in other.items() if _outline(fact) != _outline(value.fact)}
    refusal = next(Bounds(module, other, _BLOCKS).refusals(), None)
    return Timing({name: found[name] for name in inputs if name in found}, length, varying, refusal)


def _values(module: Module) -> Iterator[Value]:
    for node in module.walk():
        yield from (*node.outputs, *(argument for body in node.bodies for argument in body.args))


def _outline(fact: Fact) -> object:
    return fact.shape, fact.is_constant and fact.items


def _top(module: Module) -> list[Node]:
    return module.graph.ordered(module.roots())


def _loop_seeds(module: Module) -> Iterator[_Seed]:
    for loop in Loop.among(_top(module)):
        for operand, argument in zip(loop.inputs, loop.body.args):
            for read in filter(None, (reads.read_by(node, argument) for node in reads.readers(argument))):
                maker = operand.source().node
                yield (maker.inputs[0] if maker.op == "TensorListFromTensor" else operand), read.axis


def _padding_seeds(module: Module) -> Iterator[_Seed]:
    for node in _top(module):
        amounts = axes.numbers(node.inputs[1]) if node.op in axes.PADS else []
        yield from (
            (node.inputs[0], axis)
            for axis, pair in enumerate(zip(amounts[::2], amounts[1::2]))
            if pair[0] and not pair[1]
        )


def _usual_seeds(module: Module) -> Iterator[_Seed]:
    """With no other clue, time follows the batch."""
    for port in next(iter(module.signatures.values())).inputs.values():
        if ((value := module.tensor(port.tensor)).rank or 0) >= 3:
            yield value, 1


def _late_seeds(module: Module, length: Any) -> Iterator[_Seed]:
    """An input, such as a mask, may join the frames behind the last loop."""
    ends = [module.tensor(port.tensor) for port in next(iter(module.signatures.values())).outputs.values()]
    for value in [*ends, *(node.inputs[0] for node in _top(module) if node.op in traits.REDUCTIONS)]:
        if value.shape and value.shape.count(length) == 1:
            yield value, value.shape.index(length)


def _traced(seeds: Iterable[_Seed], inputs: dict[str, Value]) -> dict[str, int]:
    """Follows each axis back, also through ops that cannot be streamed: those are to be named later."""
    found: dict[str, int] = {}
    seen: set[tuple[Value, Place]] = set()
    for start, axis in seeds:
        pending = [(start, Place(axis))]
        while pending:
            value, place = item = pending.pop()
            if item not in seen and is_static(value.shape) and value.shape[place.axis] > 1:  # type: ignore[index,operator]
                seen.add(item)
                pending += _sources(value, place)
                for name in (name for name, each in inputs.items() if each is value and place[1:] == (1, 1)):
                    found.setdefault(name, place.axis)
    return found


def _sources(value: Value, place: Place) -> Iterator[tuple[Value, Place]]:
    node, shape = value.node, value.shape or ()
    operands = [] if node.bodies else node.inputs[:1] if node.op in axes.RESHAPES else node.inputs
    for index, operand in enumerate(operands):
        if not operand.shape or not is_static(operand.shape):
            continue
        if node.op in axes.RESHAPES:
            yield from ((operand, each) for each in [axes.reshaped(place, shape, operand.shape)] if each)
            continue
        rank = len(operand.shape)
        results = [axes.axis_in_result(node, index, axis, rank) for axis in range(rank)]
        if place.axis in results:
            yield operand, place._replace(axis=results.index(place.axis))
        elif rank == len(shape) and results[place.axis] is None and (not index or node.op == "ConcatV2"):
            if node.op in _KEEP_THEIR_AXES or operand.shape[place.axis] == shape[place.axis]:
                yield operand, place
        elif not any(each is not None for each in results) and operand.shape.count(shape[place.axis]) == 1:
            yield operand, place._replace(axis=operand.shape.index(shape[place.axis]))
