"""The stages that make a .tflite file: convert, quantize, and lower for the target."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

from tfrewrite.driver.plan import Plan, Verify
from tfrewrite.frontend.formats import frozen_graphs, model_writer
from tfrewrite.ir.feed import Feed
from tfrewrite.ir.module import Signature
from tfrewrite.lite import flatbuffer, passes
from tfrewrite.lite.quantize import quantizer, weights_only
from tfrewrite.lite.quantize.quantizer import Quantized
from tfrewrite.runtimes import converter, tf1_converter
from tfrewrite.runtimes.reply import Reply, ask
from tfrewrite.support import progress
from tfrewrite.support.config.quantization import Mode
from tfrewrite.support.diagnostics import Cause, UsageError
from tfrewrite.support.isolation import jobs
from tfrewrite.targets.common import signatures
from tfrewrite.targets.common.subject import Subject, is_allowed

_LATE_LOOP = "it becomes a loop or a branch only in the converter, where unrolling does not reach"


def convert(plan: Plan, subject: Subject) -> Reply:
    """Runs the stock converter, which gives the float file or says what it lacks."""
    if not plan.can.tflite:
        return Reply()
    if subject.objection:
        return Reply(stopped=subject.objection)
    progress.step("converting", progress.Stage.CONVERTING)
    keys = signatures.to_convert(subject.module)
    reply = _ask_converter(plan, subject, keys, "float")
    complaints = reply.complaints
    if complaints and len(keys) > len(subject.distinct_signatures):  # the converter has named each node twice
        complaints = _ask_converter(plan, subject, subject.distinct_signatures, "distinct").complaints
    if reply.flatbuffer and not plan.can.loops:  # such as those inside an XlaCallModule
        loops = (op for op in flatbuffer.read(reply.flatbuffer).ops() if op.name.endswith(("WHILE", "IF", "CASE")))
        complaints += tuple(op.complaint(Cause.RUNTIME, _LATE_LOOP) for op in loops)
    return Reply(complaints, reply.stopped, reply.flatbuffer)


def quantize(plan: Plan, subject: Subject, converted: Reply, examples: Sequence[Feed]) -> Quantized:
    """Makes the quantized file, if the plan asks for one and nothing blocks the float one."""
    is_blocked = any(not is_allowed(each, plan.options) for each in converted.complaints)
    mode, source, options = plan.quantization, converted.flatbuffer, plan.options
    if not mode or not source or is_blocked:
        return Quantized()
    progress.step("quantizing", progress.Stage.CONVERTING)
    if mode is Mode.STATED_RANGES:
        reply = _with_stated_ranges(plan, subject)
        return Quantized(
            reply.flatbuffer, stopped=None if reply.flatbuffer else reply.stopped or "nothing was quantized"
        )
    output = Path(tempfile.mkdtemp(dir=subject.scratch), "quantized.tflite")
    if not mode.is_calibrated:
        return weights_only.shrink(source, mode, options.keep_float, output)
    if converted.complaints:
        return Quantized(stopped="a model with allowed ops cannot be calibrated here")
    types = options.inference_input_type, options.inference_output_type
    settings = quantizer.Settings(mode, *types, subject.module.stream, plan.can, options.keep_float)
    try:
        quantized: Quantized = jobs.call(
            quantizer.quantize, source, examples, settings, output, seconds=options.time_limit
        )
    except jobs.ChildFailed as failure:
        return Quantized(stopped=f"the calibration {failure}")
    return quantized


def lower(plan: Plan, subject: Subject, file: Path) -> Path:
    """Edits a converted file for the target. A check of a model as it is takes the stock converter's file."""
    if not plan.rewrites and not plan.is_integer:
        return file
    goal = passes.Goal(
        plan.can,
        order={key: ([*each.inputs], [*each.outputs]) for key, each in subject.module.signatures.items()},
        renames_tensors=not subject.model.saved_model
        or subject.module.has_new_interface
        or bool(plan.options.stated_ranges),
        is_small=plan.options.unroll or plan.is_integer or not plan.can.dynamic_shapes,
    )
    program = passes.lower(flatbuffer.read(file), goal, plan.target.lowerings)
    return flatbuffer.write(program, file.with_suffix(".lowered.tflite"))


def _ask_converter(plan: Plan, subject: Subject, keys: dict[str, Signature], name: str) -> Reply:
    options, output = plan.options, subject.scratch / f"{name}.tflite"
    settings = converter.Settings(
        plan.can.select_ops,
        options.allow_custom_ops,
        is_loaded_elsewhere=plan.verify is not Verify.NO,
        keeps_infinity=plan.can.floats and not plan.can.has("BITCAST"),  # otherwise a rule has hidden it in a Bitcast
    )
    return ask("the converter", converter.convert, subject.files(keys), settings, output, seconds=options.time_limit)


def _with_stated_ranges(plan: Plan, subject: Subject) -> Reply:
    ranges, graph_def, output = (
        plan.options.stated_ranges,
        subject.scratch / "frozen.pb",
        subject.scratch / "stated.tflite",
    )
    model = frozen_graphs.freeze(subject.model) if subject.model.saved_model else subject.model
    (signature,), (key,) = model.signatures.values(), subject.module.signatures
    if ranges and len(ranges.input_stats) != len(signature.inputs):
        raise UsageError(f"--mean_values takes a number for each input: {', '.join(signature.inputs)}.")
    model_writer.write_graph_def(model.graph_def, graph_def)
    settings = converter.Settings(plan.can.select_ops, plan.options.allow_custom_ops or bool(plan.options.allow_ops))
    arguments = graph_def, key, signature, ranges, plan.options.quantize, settings, output
    return ask("the converter", tf1_converter.convert, *arguments, seconds=plan.options.time_limit)
