"""What the device flags add to the stages: one signature, whole sequences, measured errors and C source."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any

import numpy as np

from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Module, Port, Signature
from tfrewrite.report.findings import Device, Quantization, State, Verification
from tfrewrite.runtimes import flatbuffer, streaming
from tfrewrite.runtimes.editing.program import Program
from tfrewrite.runtimes.micro import c_array
from tfrewrite.runtimes.quantizing import measuring
from tfrewrite.runtimes.running import Feed, Runner
from tfrewrite.support.accuracy import Loss
from tfrewrite.support.config.options import Options
from tfrewrite.support.diagnostics import Cause, UsageError
from tfrewrite.support.isolation import jobs
from tfrewrite.targets.common.subject import Subject
from tfrewrite.targets.common.target import Check, Flatbuffer

MAX_ERROR = 0.25
"""The relative error beyond which an integer model is a mismatch, unless --rtol says otherwise."""
_VERIFIED_FRAMES = 48
_MAX_MEASURED = 200


def with_one_signature(model: Model, options: Options) -> Model:
    """Micro runs a file's first graph only, and states and calibration inputs belong to one signature."""
    if len(model.signatures) < 2 or not (
        options.target == "micro" or options.stream_frames or options.has_integer_form
    ):
        return model
    key, others = "serving_default", [key for key in model.signatures if key not in ("serving_default", "serve")]
    if key not in model.signatures:
        raise UsageError(
            f"A model for a device has one signature. Give --saved_model_signature_key: {', '.join(model.signatures)}."
        )
    left_out = f"Only '{key}' is taken, and not {', '.join(others)}. --saved_model_signature_key takes another."
    return replace(model, signatures={key: model.signatures[key]}, warnings=model.warnings + (left_out,) * bool(others))


def whole_signatures(module: Module, has_fixed_length: bool = False) -> dict[str, Signature]:
    """The result's, as one who feeds it whole sequences sees them."""
    if not (stream := module.stream):
        return module.signatures
    ((key, signature),) = module.signatures.items()
    blocks = max(3, math.ceil(_VERIFIED_FRAMES / stream.frames))
    length = stream.length or (blocks * stream.frames if has_fixed_length else None)

    def whole(name: str, port: Port) -> Port:
        sizes = enumerate(port.shape or ())
        return replace(port, shape=tuple(length if axis == stream.input_axes.get(name) else n for axis, n in sizes))

    inputs = {name: whole(name, port) for name, port in signature.inputs.items() if name not in stream.states}
    outputs = {name: port for name, port in signature.outputs.items() if name not in stream.states.values()}
    return {key: replace(signature, inputs=inputs, outputs=outputs)}


def in_whole_blocks(feeds: Sequence[Feed], module: Module, flag: str) -> Iterator[Feed]:
    """Where the model takes any length, the frames behind the last whole block are left out."""
    for feed in feeds:
        if not (stream := module.stream) or stream.length:
            yield feed
        elif (length := stream.length_of(feed.arrays)) < stream.frames:
            raise UsageError(f"--{flag}: {feed} is shorter than --stream_frames={stream.frames}.")
        else:
            yield replace(feed, arrays=stream.cut(feed.arrays, 0, length - length % stream.frames))


def over_whole_sequences(module: Module, tail_for: Callable[[int], Runner], runner: Runner) -> Runner:
    """`tail_for` gives the same model for fewer frames, for a length that the blocks do not fill."""
    if not (stream := module.stream):
        return runner
    ports: Any = next(iter(module.signatures.values())).inputs
    zeros = {name: np.zeros(ports[name].shape, ports[name].dtype.as_numpy_dtype) for name in stream.states}
    rest = (stream.length or 0) % stream.frames
    return streaming.streamed(runner, stream, zeros, tail_for(rest) if rest else None)


def with_floats_allowed(check: Check, options: Options) -> Check:
    """An op that --allow_ops leaves in float runs like any other, so the model can still be verified."""
    allowed = [each for each in check.blockers if each.cause is Cause.FLOAT and each.op in options.allow_ops]
    if not allowed:
        return check
    note = f"{', '.join(sorted({each.op for each in allowed}))} stays in float, as --allow_ops says."
    blockers = tuple(each for each in check.blockers if each not in allowed)
    return replace(check, blockers=blockers, caveat=" ".join(filter(None, [check.caveat, note])))


def measured(
    forms: Sequence[measuring.Form], subject: Subject, given: list[Feed], losses: tuple[Loss, ...]
) -> Quantization:
    """`forms` are the float model and the integer one. Made-up inputs would lie outside the calibrated ranges."""
    options, feeds = subject.options, given or subject.examples[:: math.ceil(len(subject.examples) / _MAX_MEASURED)]
    try:
        errors = jobs.call(measuring.measure, *forms, subject.module.stream, feeds, seconds=options.time_limit)
    except jobs.ChildFailed as failure:
        errors = f"it {failure}"
    outputs, fault = ((), errors) if isinstance(errors, str) else (errors, None)
    source = "verify_inputs" if given else "calibration_inputs" if options.is_integer else "mean_values"
    return Quantization(forms[-1][1].quantize or "", forms[-1][1].runtime, len(feeds), source, outputs, losses, fault)


def over_input_ranges(feeds: Sequence[Feed], file: Flatbuffer) -> tuple[Feed, ...]:
    """Feeds of the same shapes, whose numbers fill the range of each integer input."""
    rng, inputs = np.random.default_rng(0), Program.of(flatbuffer.read(file.path)).inputs

    def drawn(name: str, array: np.ndarray) -> np.ndarray:
        if not (grid := inputs[name].grid):
            return array
        return grid.decode(rng.integers(np.iinfo(grid.dtype).min, np.iinfo(grid.dtype).max + 1, array.shape))

    usable = (feed for feed in feeds if not feed.is_marginal)
    return tuple(replace(feed, arrays={name: drawn(name, x) for name, x in feed.arrays.items()}) for feed in usable)


def with_integers_judged(verification: Verification, measured: Quantization, options: Options) -> Verification:
    if verification.status == "mismatch":
        return verification
    verification = replace(verification, runtimes=(*verification.runtimes, measured.runtime))
    if measured.failure:
        message = f"in {measured.runtime}, the model fails where the float one answers: {measured.failure}"
        return replace(verification, status="mismatch", message=message)
    limit = MAX_ERROR if options.rtol is None else options.rtol
    for each in measured.outputs:
        if each.error > limit and (each.largest is None or options.atol is None or each.largest > options.atol):
            wider = "--quantize=int16x8, " * (options.quantize == "int8")
            other = "other --calibration_inputs" if options.is_integer else "--quantize=int8 with --calibration_inputs"
            message = (
                f"in {measured.runtime}, output '{each.name}' is off by {each.error:.1%}, more than {limit:.1%}. "
                f"Try {wider}{other}, or a wider --rtol"
            )
            return replace(verification, status="mismatch", message=message)
    largest = max((each.largest or 0.0 for each in measured.outputs), default=0.0)
    is_worse = largest > verification.max_abs_error
    return replace(verification, max_abs_error=largest, worst=None) if is_worse else verification


def integer_types(files: Sequence[Flatbuffer], options: Options) -> list[dict[str, str]]:
    """Those of the inputs and of the outputs, as the integer file has them."""
    if not options.has_integer_form or not files:
        return [{}, {}]
    program = Program.of(flatbuffer.read(files[-1].path))
    return [
        {name: each.dtype for name, each in side.items() if each.grid} for side in (program.inputs, program.outputs)
    ]


def states_of(module: Module, files: Sequence[Flatbuffer]) -> tuple[State, ...] | None:
    if not module.stream:
        return None
    ports, states = next(iter(module.signatures.values())).inputs, []
    tensors = Program.of(flatbuffer.read(files[-1].path)).inputs if files else {}
    for name, following in module.stream.states.items():
        grid = tensors[name].grid if name in tensors else None
        dtype, scale, zero = astuple(grid) if grid else (ports[name].dtype.name, None, 0)
        states.append(State(name, following, dtype, ports[name].shape or (), scale, zero))  # type: ignore[arg-type]
    return tuple(states)


def c_files(options: Options) -> list[Path]:
    return [Path(options.c_array), Path(options.c_array).with_suffix(".h")] if options.c_array else []


def c_texts(file: Path, module: Module, device: Device, options: Options) -> dict[Path, Path | bytes]:
    """The source file and the header of --c_array."""
    source, header = c_files(options)
    signature, content = next(iter(module.signatures.values())), file.read_bytes()
    notes = [f"Input {place}: {name}" for place, name in enumerate(signature.inputs)]
    notes += [f"Output {place}: {name}" for place, name in enumerate(signature.outputs)]
    notes += [
        f"Fill {e.input} with {e.zero_point} at first, and copy {e.output} to it after each call."
        for e in device.states or ()
    ]
    notes += [f"Ops to register: {' '.join(device.ops_to_register)}"] if device.ops_to_register else []
    texts = c_array.source(content, source.stem), c_array.header(len(content), source.stem, device.arena_bytes, notes)
    return {path: text.encode() for path, text in zip((source, header), texts)}
