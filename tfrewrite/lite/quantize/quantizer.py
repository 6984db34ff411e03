"""Calibrates a float flatbuffer and writes the integer one. Runs in a child process."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfrewrite.ir.feed import Feed
from tfrewrite.ir.stream import Stream, Streamed
from tfrewrite.lite import flatbuffer, forms, kernels, passes
from tfrewrite.lite.program import Graph, Grid, Op, Program, Tensor
from tfrewrite.lite.quantize import accumulators, masks, op_kinds, stated_ranges
from tfrewrite.lite.quantize.calibration import Calibrator, Spread
from tfrewrite.lite.quantize.grids import Pair, Plan
from tfrewrite.lite.quantize.integer_ops import Lowering, Shared, has_rule
from tfrewrite.lite.quantize.op_kinds import floats
from tfrewrite.support.accuracy import Loss
from tfrewrite.support.capabilities import Capabilities
from tfrewrite.support.config.quantization import Mode
from tfrewrite.support.diagnostics import Cause, Complaint, UsageError, first_line

_MAX_LOSSES = 5


@dataclass(frozen=True)
class Settings:
    mode: Mode
    input_type: str = "float32"
    output_type: str = "float32"
    stream: Stream | None = None
    can: Capabilities = Capabilities()
    keep_float: re.Pattern[str] | None = None

    def lacks(self, op: Op) -> bool:
        return op_kinds.lacks_int16(op) or bool(op.name != "RESHAPE" and kernels.lack(op, self.can))


@dataclass(frozen=True)
class Quantized:
    """What quantizing gave, in any mode."""

    file: Path | None = None
    complaints: tuple[Complaint, ...] = ()
    stopped: str | None = None
    losses: tuple[Loss, ...] = ()
    """The tensors that rounding harms most."""
    names: tuple[str, ...] = ()
    """The ops that were quantized, as --keep_float names them."""
    examples: tuple[Feed, ...] = ()
    """The inputs that stood in for a calibration, where the model states all its ranges."""


def kept_ops(program: Program, pattern: re.Pattern[str] | None) -> set[Op]:
    """An op bears the names of the nodes that it was made from."""
    if pattern is None:
        return set()
    named = {op: op.outputs[0].name.split(";") for op in program.ops() if op.outputs and floats(op.tensors)}
    if not (kept := {op for op, names in named.items() if any(map(pattern.search, names))}):
        weighted = [names[0] for op, names in named.items() if op.name in op_kinds.WEIGHTED] or [
            n[0] for n in named.values()
        ]
        raise UsageError(f"--keep_float='{pattern.pattern}' matches no op. Some names are: {', '.join(weighted[:4])}.")
    return kept


def worst(losses: Iterable[Loss]) -> tuple[Loss, ...]:
    return tuple(sorted(set(losses), key=lambda each: (-each.error, each.tensor))[:_MAX_LOSSES])


def quantize(source: Path, examples: Sequence[Feed], settings: Settings, output: Path) -> Quantized:
    program = flatbuffer.read(source)
    passes.simplify(program)
    forms.replace_lacking(program, lambda op: not has_rule(op))
    stated, kept = stated_ranges.stated_grids(program), kept_ops(program, settings.keep_float)
    if not examples and (lacking := stated_ranges.missing(program, stated)):
        which = f": the model states none for '{lacking[0].name.split(';')[0]}'. Give" if stated else ":"
        raise UsageError(f"--quantize=int8 needs real inputs for its ranges{which} --calibration_inputs=FILE.npz.")
    made_up = () if examples else tuple(stated_ranges.over_input_ranges(program, stated))
    examples = examples or made_up
    masks.shrink_masks(program, lambda: _calibrate(program, examples, settings.stream).spreads())
    calibrator = _calibrate(program, examples, settings.stream)
    if unreached := [op for op in program.ops() if _is_unreached(program, op, calibrator)]:
        detail = "the calibration inputs never run one of its parts, so that has no scales"
        return Quantized(None, tuple(op.complaint(Cause.FLOAT, detail) for op in unreached), "nothing was quantized")
    names = settings.stream.states if settings.stream else {}
    states = [(program.inputs[a], program.outputs[b]) for a, b in names.items() if floats([program.inputs[a]])]
    spreads = calibrator.spreads()
    wide = accumulators.wide_tensors(program, states) if settings.mode is Mode.INT8 else set(spreads)
    shared = _share(program, calibrator, wide, states, settings)
    shared.kept_float = kept
    shared.plan.state(stated if settings.mode is Mode.INT8 else {})
    result_grids = _result_grids(program, shared.plan)
    graphs = [
        _lower_inner(graph, shared, result_grids.get(graph, []))
        if index != program.interfaces[0].graph
        else _lower_entry(graph, shared, settings)
        for index, graph in enumerate(program.graphs)
    ]
    complaints = (op.complaint(Cause.FLOAT, "it has no integer form with these operands") for op in shared.left_float)
    flatbuffer.write(replace(program, graphs=graphs), output)
    computing = (op for op in program.ops() if floats(op.outputs) and not op.called and op not in kept)
    rounded = tuple(dict.fromkeys(op.outputs[0].name.split(";")[0] for op in computing))
    return Quantized(output, tuple(complaints), None, _losses(program, shared, spreads), rounded, made_up)


def _calibrate(program: Program, examples: Sequence[Feed], stream: Stream | None) -> Calibrator:
    calibrator = Calibrator(program)
    run = Streamed(calibrator, stream, {n: program.inputs[n].zeros() for n in stream.states}) if stream else calibrator
    for feed in examples:
        try:
            run(feed)
        except (RuntimeError, ValueError) as error:
            raise UsageError(f"--calibration_inputs: the model fails on {feed}: {first_line(error, 160)}") from None
    return calibrator


def _is_unreached(program: Program, op: Op, calibrator: Calibrator) -> bool:
    graphs = [program.graphs[index] for index in op.called]
    return any(graph not in calibrator.reached and any(floats(e.outputs) for e in graph.ops) for graph in graphs)


def _share(
    program: Program, calibrator: Calibrator, wide: set[Tensor], states: list[Pair], settings: Settings
) -> Shared:
    """Each variable has a stand-in, which shares the grid of its reads and spans all that is assigned to it."""
    spreads, tied = dict(calibrator.spreads()), list(states)
    stand_ins: dict[bytes, Tensor] = {}
    for op in program.ops():
        if op.name in ("READ_VARIABLE", "ASSIGN_VARIABLE") and floats(op.tensors):
            key, value = (op.outputs[0],) * 2 if op.outputs else op.inputs
            stand_in = stand_ins.setdefault(calibrator.variable_of.get(key, b""), value.like())
            own = spreads.get(value, Spread()) if value.data is None else Spread.of(value.array)
            spreads[stand_in] = spreads.get(stand_in, Spread()) | own
            tied += [(stand_in, value)] if value.data is None else []
    plan = Plan(program, spreads, wide, tied)
    grids = {key: plan.grid(stand_ins[name]) for key, name in calibrator.variable_of.items() if name in stand_ins}
    with_one_scale = [name for name, kernel in (settings.can.ops or {}).items() if not kernel.scales_per_channel]
    return Shared(program, plan, settings.lacks, grids, with_one_scale)


def _result_grids(program: Program, plan: Plan) -> dict[Graph, list[Grid | None]]:
    """A loop's body, or a branch, gives its results on the grids of the operator that runs it."""
    grids = {}
    for op in program.ops():
        for index in op.called[1:] if op.name == "WHILE" else op.called:
            grids[program.graphs[index]] = [plan.grid(each) if floats([each]) else None for each in op.outputs]
    return grids


def _lower_inner(graph: Graph, shared: Shared, result_grids: list[Grid | None]) -> Graph:
    lowering = Lowering(shared)
    inputs = [lowering.define(each, shared.plan.grid(each)) if floats([each]) else each for each in graph.inputs]
    for op in graph.ops:
        lowering.lower(op)
    outputs = [lowering.fetch(*pair) for pair in zip(graph.outputs, result_grids or [None] * len(graph.outputs))]
    return Graph(inputs, outputs, lowering.ops, graph.name)


def _lower_entry(graph: Graph, shared: Shared, settings: Settings) -> Graph:
    interface, plan = shared.program.interfaces[0], shared.plan
    states = settings.stream.states if settings.stream else {}

    def grid_of(tensor: Tensor, dtype: str | None) -> Grid | None:
        if dtype == "float32" or not floats([tensor]):
            return None
        grid = plan.grid(tensor, "int8" if dtype == "uint8" else dtype)
        return Grid("uint8", grid.scale, grid.zero + 128) if dtype == "uint8" else grid

    lowering, inputs, outputs = Lowering(shared), list(graph.inputs), list(graph.outputs)
    for name, place in interface.inputs.items():
        tensor = inputs[place]
        inputs[place] = lowering.define(tensor, grid_of(tensor, None if name in states else settings.input_type))
        if inputs[place].dtype == "uint8":  # QUANTIZE goes between uint8 and int8 only
            lowering.narrow(tensor)
    for op in graph.ops:
        lowering.lower(op)
    state_grids = {after: inputs[interface.inputs[before]].grid for before, after in states.items()}
    for name, place in interface.outputs.items():
        tensor = outputs[place]
        if name not in state_grids and settings.output_type == "uint8":
            lowering.narrow(tensor)
        outputs[place] = lowering.fetch(tensor, state_grids.get(name) or grid_of(tensor, settings.output_type))
    return Graph(inputs, outputs, lowering.ops, graph.name)


def _losses(program: Program, shared: Shared, spreads: Mapping[Tensor, Spread]) -> tuple[Loss, ...]:
    """Each tensor's own rounding error, beside its size. Rounding is off by a step over the root of 12, on average."""
    found = [Loss(name.split(";")[0], "weights", "int8", error) for name, error in shared.weight_errors.items()]
    made = [
        each
        for op in program.ops()
        if op.name not in op_kinds.MOVING | op_kinds.JOINING and not op.called and op not in shared.kept_float
        for each in op.outputs
    ]
    for tensor in floats([*program.inputs.values(), *made]):
        if rms := spreads.get(tensor, Spread()).rms:
            grid = shared.plan.grid(tensor)
            error = min(grid.scale / math.sqrt(12) / rms, 1.0)
            found.append(Loss(tensor.name.split(";")[0], "values", grid.dtype, error))
    return worst(found)
