"""What the targets of the TFLite converter share."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from tfrewrite.frontend.formats import freezing, saving
from tfrewrite.ir import traits
from tfrewrite.ir.module import Signature
from tfrewrite.runtimes import converter, flatbuffer, lone_ops
from tfrewrite.runtimes.complaints import Complaint, Reply, ask
from tfrewrite.runtimes.editing.forms import Lacks
from tfrewrite.runtimes.quantizing import kinds, quantizer, stated_ranges
from tfrewrite.support import progress
from tfrewrite.support.config.options import Options
from tfrewrite.support.diagnostics import Blocker, Cause, UsageError
from tfrewrite.targets.common import signatures
from tfrewrite.targets.common.subject import Subject
from tfrewrite.targets.common.target import Conversion, Flatbuffer


def convert(subject: Subject, select_ops: bool = False, lacks: Lacks = kinds.litert_lacks) -> Conversion:
    """`lacks` tells the integer kernels that the target does not have."""
    if subject.objection:
        return Conversion(stopped=subject.objection)
    progress.step("converting")
    options, keys = subject.options, signatures.to_convert(subject.module)
    settings = converter.Settings(
        select_ops, custom_ops=options.allow_custom_ops, is_loaded_elsewhere=subject.is_verified
    )
    plain = _ask(subject, keys, settings, "float")
    complaints = plain.complaints
    if complaints and len(keys) > len(subject.distinct_signatures):  # the converter has named each node twice
        complaints = _ask(subject, subject.distinct_signatures, settings, "distinct").complaints
    if plain.flatbuffer is None:
        return Conversion((), complaints, plain.stopped)
    complaints += _control_flow_in(plain.flatbuffer) if options.unroll else ()
    conversion = Conversion((Flatbuffer(plain.flatbuffer),), complaints, plain.stopped)
    is_blocked = any(not is_allowed(each, options) for each in complaints)
    if is_blocked or not (options.quantize or options.has_stated_ranges):
        return conversion
    progress.step("quantizing")
    if options.has_stated_ranges:
        return _with_stated_ranges(subject, conversion)
    if options.is_integer:
        return _with_integers(subject, conversion, lacks)
    quantized = _ask(subject, keys, replace(settings, quantize=options.quantize), "quantized")
    if quantized.flatbuffer is None:
        return replace(conversion, stopped=quantized.stopped or "the converter cannot quantize the model")
    return replace(
        conversion, flatbuffers=(*conversion.flatbuffers, Flatbuffer(quantized.flatbuffer, options.quantize))
    )


def _ask(subject: Subject, keys: dict[str, Signature], settings: converter.Settings, name: str) -> Reply:
    output, seconds = subject.scratch / f"{name}.tflite", subject.options.time_limit
    reply = ask("the converter", converter.convert, subject.files(keys), settings, output, seconds=seconds)
    return _with_interface(reply, subject, keys)


def _control_flow_in(path: Path) -> tuple[Complaint, ...]:
    """The converter makes loops of its own, as of those inside an XlaCallModule."""
    found = (
        each for each in flatbuffer.operators(flatbuffer.read(path)) if each.name.endswith(("WHILE", "IF", "CASE"))
    )
    detail = "it becomes a loop or a branch only in the converter, where --unroll does not reach"
    return tuple(replace(lone_ops.complaint_for(each.name, detail), names=each.output_names) for each in found)


def _with_interface(reply: Reply, subject: Subject, keys: dict[str, Signature]) -> Reply:
    """Apps find a tensor in the signature's order, and a graph's under the names that tflite_convert gives."""
    if reply.flatbuffer:
        flatbuffer.order_tensors(
            reply.flatbuffer, {key: ([*each.inputs], [*each.outputs]) for key, each in keys.items()}
        )
        if not subject.model.saved_model or subject.module.has_new_interface:
            flatbuffer.name_tensors_as_signatures(reply.flatbuffer)
    return reply


def _with_integers(subject: Subject, conversion: Conversion, lacks: Lacks) -> Conversion:
    options, source, output = subject.options, conversion.flatbuffers[0].path, subject.scratch / "integer.tflite"
    if conversion.complaints:
        return replace(conversion, stopped="a model with allowed ops cannot be calibrated here")
    assert options.quantize
    types = options.inference_input_type, options.inference_output_type
    settings = quantizer.Settings(options.quantize, *types, subject.module.stream, lacks)
    reply = ask(
        "the calibration", quantizer.quantize, source, subject.examples, settings, output, seconds=options.time_limit
    )
    if not isinstance(reply, quantizer.Quantized):
        return replace(conversion, complaints=reply.complaints, stopped=reply.stopped or "nothing was quantized")
    _with_interface(reply, subject, subject.module.signatures)
    files = (*conversion.flatbuffers, Flatbuffer(output, options.quantize))
    return Conversion(files, reply.complaints, losses=reply.losses)


def _with_stated_ranges(subject: Subject, conversion: Conversion) -> Conversion:
    options, model, graph_def = subject.options, subject.model, subject.scratch / "frozen.pb"
    model = freezing.freeze(model) if model.saved_model else model
    ((key, signature),) = model.signatures.items()
    if len(options.mean_values) != len(signature.inputs):
        raise UsageError(f"--mean_values takes a number for each input: {', '.join(signature.inputs)}.")
    saving.write_graph_def(model.graph_def, graph_def)
    plain = replace(options, replacements=None, verify_inputs=())  # those may not cross to a child process
    arguments = (
        graph_def,
        next(iter(subject.module.signatures), key),
        signature,
        plain,
        subject.scratch / "stated.tflite",
    )
    reply = ask("the converter", stated_ranges.convert, *arguments, seconds=options.time_limit)
    if reply.flatbuffer is None:
        return replace(conversion, stopped=reply.stopped)
    flatbuffer.name_tensors_as_signatures(reply.flatbuffer)
    integer = Flatbuffer(reply.flatbuffer, options.inference_input_type)
    return replace(conversion, flatbuffers=(*conversion.flatbuffers, integer))


def is_allowed(found: Blocker | Complaint, options: Options) -> bool:
    is_custom = found.cause in (Cause.FLEX, Cause.CUSTOM, Cause.UNKNOWN) and not traits.is_list_or_array_op(found.op)
    return found.op in options.allow_ops or (options.allow_custom_ops and is_custom)


def platform_doubt(subject: Subject) -> str | None:
    for node in subject.nodes:
        if node.op == "XlaCallModule" and len(platforms := node.attr("platforms", [])) > 1:
            return (
                f"the module at {node.origin} is for several platforms ({', '.join(platforms)}), and the converter "
                "may take the wrong one's code. Pin --input_shapes and rewrite, or pass --verify"
            )
    return None
