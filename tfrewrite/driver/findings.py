"""Puts an outcome into the form that reports are rendered from."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import astuple, replace

from tfrewrite.driver.outcome import Outcome
from tfrewrite.frontend.formats.suffixes import Format
from tfrewrite.ir.module import Port
from tfrewrite.lite import flatbuffer, versions
from tfrewrite.lite.program import Tensor
from tfrewrite.report.findings import Advice, Device, Findings, Outline, State, Verification
from tfrewrite.support.diagnostics import Origin
from tfrewrite.support.shapes import TensorType
from tfrewrite.targets.common.subject import is_allowed


def findings_of(
    outcome: Outcome, advice: Advice, written: Mapping[str, int] | None = None, outline: Outline | None = None
) -> Findings:
    """`written` is what `output.write` returned, if it was called."""
    options, notes, (status, message) = outcome.plan.options, outcome.candidate.module.notes, outcome.verdict
    signature = next(iter(outcome.candidate.module.signatures.values()))
    inputs, outputs = _integer_tensors(outcome)
    limits = next(iter(outcome.candidate.limits.values()))
    repairs = {(each.op, each.origin.name, each.origin.function, each.action): each for each in notes.repairs}
    return Findings(
        path=outcome.source.label,
        status=status,
        message=message,
        target=options.target_name,
        inputs=_types(signature.inputs, inputs),
        outputs=_types(signature.outputs, outputs),
        smallest_pictures={name: each.shape for name, each in limits.items() if each.is_picture},
        rewritten=dict(sorted(notes.rewritten.items())),
        repairs=tuple(repairs.values()),
        random_nodes=tuple((op, Origin(*place)) for place, op in notes.random.items()),
        blockers=advice.blockers,
        remedy=advice.remedy,
        allowed=(*options.allow_ops, *(each.op for each in advice.blockers if is_allowed(each, options))),
        verification=outcome.verification and _for_the_report(outcome.verification, advice),
        device=device_of(outcome),
        outline=outline,
        written=written or {},
        warnings=(*outcome.warnings(), *(() if written is None else _about_writing(outcome))),
    )


def _for_the_report(verification: Verification, advice: Advice) -> Verification:
    """Without the inputs, which may be large, since the findings go to another process."""
    return replace(verification, first_difference=advice.first_difference, examples=(), failing_inputs=None)


def device_of(outcome: Outcome) -> Device:
    check, module, states = outcome.build.check, outcome.candidate.module, []
    ports, tensors = next(iter(module.signatures.values())).inputs, _integer_tensors(outcome)[0]
    for name, following in module.stream.states.items() if module.stream else ():
        grid = tensors[name].grid if name in tensors else None
        dtype, scale, zero = astuple(grid) if grid else (ports[name].dtype.name, None, 0)
        states.append(State(name, following, dtype, ports[name].shape or (), scale, zero))  # type: ignore[arg-type]
    file = outcome.build.file
    return Device(
        ops_to_register=check.ops_to_register,
        arena_bytes=check.arena_bytes,
        resource_variables=check.resource_variables,
        states=tuple(states) if module.stream else None,
        quantization=outcome.measured,
        min_runtime=versions.as_text(versions.min_runtime(flatbuffer.read(file))) if file else None,
        delegation=check.delegation,
        benchmark=outcome.benchmark,
    )


def _integer_tensors(outcome: Outcome) -> list[dict[str, Tensor]]:
    """The inputs and the outputs that are quantized in the file."""
    if not outcome.plan.is_integer or not outcome.build.file or not outcome.candidate.has_graph:
        return [{}, {}]
    program = flatbuffer.read(outcome.build.file)
    return [{name: each for name, each in side.items() if each.grid} for side in (program.inputs, program.outputs)]


def _types(ports: dict[str, Port], tensors: dict[str, Tensor]) -> dict[str, TensorType]:
    return {
        name: TensorType(tensors[name].dtype if name in tensors else port.dtype and port.dtype.name, port.shape)
        for name, port in ports.items()
    }


def _about_writing(outcome: Outcome) -> Iterator[str]:
    format, check, verification = outcome.plan.format, outcome.build.check, outcome.verification
    if not format:
        return
    if format is not Format.TFLITE and (refused := outcome.candidate.refused_list):
        yield f"Nothing was written: at {refused.origin}, {refused.reason}."
    elif not outcome.may_write:
        is_sound = verification and verification.does_result_run and not check.stopped and not check.doubt
        may_skip = outcome.status == "incomplete" and is_sound
        yield "Nothing was written." + (" Pass --noverify to write it unverified." if may_skip else "")
    elif format is not Format.TFLITE and outcome.plan.can.ops is not None:
        yield "The check is of tfrewrite's own .tflite file. The stock converter's may hold ops that the target lacks."
