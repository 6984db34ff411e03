"""The stages that run models: what the verifier is given, and when it is asked."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tfrewrite.driver import candidate as candidates
from tfrewrite.driver import passes
from tfrewrite.driver.candidate import Candidate, Source
from tfrewrite.driver.outcome import Build, RealInputs
from tfrewrite.driver.plan import Plan, Verify
from tfrewrite.frontend.exporter import export_model
from tfrewrite.frontend.formats.suffixes import Format
from tfrewrite.ir.feed import Feed
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Signature
from tfrewrite.lite import flatbuffer
from tfrewrite.lite.program import Program
from tfrewrite.report.findings import Benchmark, Quantization, Verification
from tfrewrite.runtimes import benchmark as timer
from tfrewrite.runtimes import litert_runner
from tfrewrite.runtimes.runner import Runner, answers_of
from tfrewrite.support import progress
from tfrewrite.support.config.quantization import Mode
from tfrewrite.support.diagnostics import UsageError
from tfrewrite.support.isolation import jobs
from tfrewrite.verification import examples, given, half_precision, measurement, original, verifier
from tfrewrite.verification.adapter import Adapter
from tfrewrite.verification.reference import Original

_MAX_MEASURED = 200
_TIMED_LENGTH, _TIMED_TRIES = 64, 4


def read_inputs(plan: Plan, source: Source, candidate: Candidate) -> RealInputs:
    """Reads the user's .npz files, so that a bad one is told before the long stages."""
    options = plan.options
    if not options.verify_inputs and not options.calibration_inputs:
        return RealInputs()
    adapter, stream = _adapter(plan, source, candidate), candidate.module.stream
    feeds = given.read_feeds(options.verify_inputs, adapter.signatures())
    stacked = options.calibration_inputs and examples.read_examples(
        options.calibration_inputs, Adapter(candidate.module).signatures(), stream
    )
    return RealInputs(
        adapter.in_whole_blocks(feeds, "verify_inputs"), adapter.in_whole_blocks(stacked, "calibration_inputs")
    )


def is_worth_running(plan: Plan, candidate: Candidate, build: Build) -> bool:
    """A blocked model is reported at once, unless the user asked for a verification or the model is still written."""
    if plan.verify is Verify.NO or plan.options.verify or plan.options.verify_inputs:
        return plan.verify is not Verify.NO
    is_blocked = build.failing or build.check.stopped
    return not candidate.refused_list and (not is_blocked or plan.format in (Format.GRAPH_DEF, Format.SAVED_MODEL))


def verify(plan: Plan, source: Source, candidate: Candidate, build: Build, inputs: RealInputs) -> Verification:
    adapter = _adapter(plan, source, candidate)
    reference = original_of(plan, source.model, build.subject.scratch)
    tail = _tail(plan, source, adapter)
    open_signs = candidate.module.notes.open_signs
    runners = _runners(plan, build)
    needs_objects = plan.format in (None, Format.SAVED_MODEL)
    result = verifier.Result(candidate.model, adapter, candidate.limits, runners, tail, open_signs, needs_objects)
    verification = verifier.verify(reference, result, inputs.given)
    half = build.file and build.can_run and plan.target.half_precision_runner(build.file)
    if half and build.file and verification.status == "ok":
        verification = half_precision.measured(verification, build.file, half, adapter, plan.options.time_limit)
    return saving_failure(plan, source, verification)


def given_for(plan: Plan, signatures: Mapping[str, Signature]) -> tuple[Feed, ...]:
    return tuple(given.read_feeds(plan.options.verify_inputs, signatures))


def benchmark(plan: Plan, build: Build, inputs: RealInputs, verified: Verification | None) -> Benchmark | None:
    """On the first real input, or else a generated one that the model took, or else zeros."""
    if not plan.options.benchmark or not build.file or not build.can_run:
        return None
    progress.step("timing", progress.Stage.RUNNING_RESULT)
    program, known = flatbuffer.read(build.file), [*inputs.given, *inputs.examples]
    known += verified.examples[:1] if verified else ()
    for key, shapes in build.subject.likely_shapes(1, _TIMED_LENGTH).items():
        known += (Feed(key, {name: np.zeros(shape) for name, shape in each.items()}) for each in shapes[:_TIMED_TRIES])
    for feed in known[: 2 * _TIMED_TRIES] if program.interfaces else ():
        with contextlib.suppress(RuntimeError, jobs.ChildFailed):
            timed: Benchmark = jobs.call(
                timer.measure, build.file, _as_taken(feed, program), seconds=plan.options.time_limit
            )
            return timed
    return None


def _as_taken(feed: Feed, program: Program) -> Feed:
    """In the file's own types. An input that the original lacks, such as a state, is zeros."""
    interface = next((each for each in program.interfaces if each.key == feed.signature), program.interfaces[0])
    arrays = {}
    for name, place in interface.inputs.items():
        tensor, array = program.graphs[interface.graph].inputs[place], feed.arrays.get(name)
        if array is None or (tensor.is_static and array.shape != tensor.shape):
            array = np.zeros(np.abs(tensor.shape).astype(int))
        is_text = tensor.dtype == "string" or array.dtype == object
        arrays[name] = array if is_text else tensor.grid.encode(array) if tensor.grid else array.astype(tensor.dtype)
    return Feed(interface.key, arrays)


def saving_failure(plan: Plan, source: Source, verification: Verification) -> Verification:
    if not plan.options.save_failing_inputs or verification.failing_inputs is None:
        return verification
    note = given.save_feed(
        verification.failing_inputs, Path(plan.options.save_failing_inputs), [*plan.reads, *source.files]
    )
    return replace(verification, warnings=(*verification.warnings, note))


def original_of(plan: Plan, model: Model, scratch: Path) -> Original:
    module = passes.with_stand_ins(model, plan)
    runnable = export_model(module, model) if module else model
    module = module or passes.imported(model, plan)
    opened = passes.for_analysis(model, plan, module)
    return Original(runnable, module, opened, partial(passes.raised, model, plan), plan.options, scratch)


def measure(
    plan: Plan, source: Source, candidate: Candidate, build: Build, inputs: RealInputs, verified: Verification | None
) -> Quantization | None:
    """Holds a quantized file against the float one. Generated inputs would lie outside a calibration's ranges."""
    exact, file, mode = build.converted.flatbuffer, build.file, plan.quantization
    if (
        not (plan.target.runner and mode and exact and file and build.quantized.file and build.can_run)
        or build.check.stopped
    ):
        return None
    adapter, calibrated = _adapter(plan, source, candidate), inputs.examples or build.quantized.examples
    if inputs.given:
        origin, feeds = "verify_inputs", inputs.given
    elif calibrated:
        origin = "calibration_inputs" if inputs.examples else measurement.GENERATED
        adapter, feeds = Adapter(candidate.module), calibrated[:: math.ceil(len(calibrated) / _MAX_MEASURED)]
    elif mode is Mode.STATED_RANGES:
        ((key, shapes),) = build.subject.likely_shapes(1, 3).items()
        origin, feeds = "mean_values", measurement.over_input_ranges(file, key, shapes[0])
    elif not (feeds := verified.examples if verified else ()):
        return None
    else:
        origin = measurement.GENERATED
    progress.step("measuring the quantized file", progress.Stage.RUNNING_RESULT)
    runner, character = plan.target.runner(file), original.character(candidate.module)
    forms = (file, runner), (exact, litert_runner.runner(exact))
    runners = [adapter.unstreamed(measurement.in_floats(*form, candidate.module.stream)) for form in forms]
    decoded, random = ({name for _, name in each} for each in (character.decoded_outputs, character.random_outputs))
    try:
        got, wanted = (answers_of(each, [list(feeds)], plan.options.time_limit)[0] for each in runners)
        errors, failure = measurement.errors_of(got, wanted, decoded, random)
    except jobs.ChildFailed as stopped:
        errors, failure = (), f"it {stopped}"
    kind = plan.options.stated_ranges.input_type if plan.options.stated_ranges else mode.value
    has_ids = origin == measurement.GENERATED and measurement.has_ids(feeds[0])
    sizes = file.stat().st_size, len(flatbuffer.pack(flatbuffer.read(exact)))  # which holds tied weights once
    described = kind, f"{runner.runtime} ({kind})", len(feeds), origin
    return Quantization(*described, errors, build.quantized.losses, failure, *sizes, has_ids)


def with_verdict(plan: Plan, verified: Verification | None, measured: Quantization | None) -> Verification | None:
    """The float file has been held against the original, and this adds what the quantized one loses."""
    return verifier.with_measurement(verified, measured, plan.options) if verified and measured else verified


def _adapter(plan: Plan, source: Source, candidate: Candidate) -> Adapter:
    takes_bytes = plan.options.text_as_bytes and plan.rewrites
    return Adapter(candidate.module, passes.imported(source.model, plan).signatures if takes_bytes else None)


def _runners(plan: Plan, build: Build) -> list[Runner]:
    """A quantized file is measured and not compared, so LiteRT runs the float file behind it."""
    if not plan.target.runner or not build.can_run or not build.file or not build.converted.flatbuffer:
        return []
    if build.quantized.file:
        return [litert_runner.runner(build.converted.flatbuffer)]
    return [
        plan.target.runner(build.file),
        *filter(None, [plan.target.second_runner(build.file) if plan.rewrites else None]),
    ]


def _tail(plan: Plan, source: Source, adapter: Adapter) -> Model | None:
    """The same streaming model for the frames behind the last whole block, if there are any and it can be made."""
    try:
        return (
            candidates.prepare(plan.variant(stream_frames=adapter.last_frames), source).model
            if adapter.last_frames
            else None
        )
    except UsageError:
        return None
