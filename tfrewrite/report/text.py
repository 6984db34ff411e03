"""The report for people."""

from __future__ import annotations

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from rich import filesize

from tfrewrite.report.findings import Device, Findings, Verification
from tfrewrite.support.diagnostics import Blocker, Origin, Repair
from tfrewrite.support.shapes import format_shape

_MAX_OPERANDS = 4
_MAX_PORTS = 8
_MAX_REPAIRS = 8
_MAX_UNREACHED = 3
NOT_VERIFIED = "not verified: no answers were compared"


def render_text(models: Sequence[Findings], verbose: bool = False) -> str:
    return "\n".join(line for line, _ in text_lines(models, verbose))


def text_lines(models: Sequence[Findings], verbose: bool) -> Iterator[tuple[str, str | None]]:
    """Each line, with its model's status if it is a headline."""
    for model in models:
        yield printable(headline(model)), model.status
        yield from ((printable(line), None) for line in details(model, verbose))
    if len(models) > 1:
        counts = Counter(model.status for model in models)
        yield f"{len(models)} models: " + ", ".join(f"{n} {status}" for status, n in sorted(counts.items())), None


def printable(text: str) -> str:
    """Names come from the model, and must not move a terminal's cursor or start a line of their own."""
    return re.sub("[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]", lambda c: ascii(c.group())[1:-1], text)


def headline(model: Findings) -> str:
    return f"{model.path}: {summary(model)}"


def summary(model: Findings) -> str:
    if failing := model.failing_by_op:
        total = sum(map(len, failing.values()))
        subject = "1 operation is" if total == 1 else f"{total} operations are"
        return f"{subject} unsupported for {model.target}: {_counts(failing)}"
    return f"ok for {model.target}" if model.ok else f"{model.status}: {model.message}"


def details(model: Findings, verbose: bool) -> Iterator[str]:
    if model.failing_by_op and model.message:
        yield f"  {model.status}: {model.message}"
    by_hint: dict[str, dict[str, list[Blocker]]] = defaultdict(lambda: defaultdict(list))
    for blockers in model.failing_by_op.values():
        by_hint[blockers[0].hint][blockers[0].reason] += blockers if verbose else blockers[:1]
    for hint, by_reason in by_hint.items():
        for reason, blockers in by_reason.items():
            yield from (f"  {_example(blocker, verbose)}" for blocker in blockers)
            yield f"    why: {reason}"
        if hint:
            yield f"    try: {hint}"
    if allowed := {op: blockers for op, blockers in model.blockers_by_op.items() if op in model.allowed}:
        yield f"  allowed: {_counts(allowed)}"
    yield from (f"  {line}" for line in interface_lines(model, verbose))
    if model.rewritten:
        yield f"  {rewritten_text(model.rewritten)}"
    yield from _repairs(model.repairs, verbose)
    yield from (f"  {line}" for line in device_lines(model.device))
    yield from verification_lines(model, verbose)
    if model.remedy and not model.blockers:
        yield f"  try: a trial passed. Add {shlex.join(model.remedy.flags)}"
    yield from (f"  {line}" for line in written_lines(model))


def verification_lines(model: Findings, verbose: bool) -> Iterator[str]:
    if model.verification and model.verification.runtimes:
        yield f"  {verification_text(model.verification)}"
        if (error := model.verification.fp16_error) is not None:
            yield f"  in fp16, which apps get by default: off by {error:.2%} of the largest output"
        if first := model.verification.first_difference:
            yield f"  first difference: {first.op} at {place(first.origin)} {first.fault}"
            yield from (f"    repaired there: {action}" for action in first.repairs)
        yield from _coverage(model.verification, verbose)
    elif model.ok:
        yield f"  {NOT_VERIFIED}"


def interface_lines(model: Findings, verbose: bool) -> Iterator[str]:
    for side, types in (("inputs", model.inputs), ("outputs", model.outputs)):
        entries = [f"{name} {kind}" for name, kind in types.items()]
        if not verbose and len(entries) > _MAX_PORTS:
            entries[_MAX_PORTS - 1 :] = [f"and {len(entries) - _MAX_PORTS + 1} more"]
        if entries:
            yield f"{side}: {', '.join(entries)}"
    for name, shape in model.smallest_pictures.items():
        yield f"smallest picture: {name} {format_shape(shape)}"


def written_lines(model: Findings) -> Iterator[str]:
    return (f"written: {path} ({filesize.decimal(size)})" for path, size in model.written.items())


def _coverage(verification: Verification, verbose: bool) -> Iterator[str]:
    unreached = verification.unreached
    if total := verification.reached + len(unreached):
        yield f"  reached: {verification.reached} of {total} sides of branches and lengths of loops"
    yield from (f"    not reached: {text}" for text in unreached[: None if verbose else _MAX_UNREACHED])
    if not verbose and len(unreached) > _MAX_UNREACHED:
        yield f"    and {len(unreached) - _MAX_UNREACHED} more"


def device_lines(device: Device) -> Iterator[str]:
    for state in device.states or ():
        kind = f"{state.dtype}{format_shape(state.shape)}"
        yield f"state: {state.input} {kind} starts as {state.zero_point}, and is then {state.output}"
    if device.arena_bytes:
        yield f"arena: {device.arena_bytes:,} bytes on this host"
    if device.ops_to_register:
        yield f"ops to register: {', '.join(device.ops_to_register)}"
    if count := device.resource_variables:
        yield f"variables: the interpreter needs MicroResourceVariables with room for {count}"
    if device.min_runtime:
        yield f"runs in: TFLite {device.min_runtime} and later"
    if split := device.delegation:
        how = f"in {split.partitions} partition{'s' * (split.partitions != 1)}" if split.is_measured else "by the table"
        yield f"on the GPU: {split.delegated} of {split.ops} ops, {how}"
    if timed := device.benchmark:
        shapes = ", ".join(f"{name} {format_shape(shape)}" for name, shape in timed.shapes.items())
        cost = f"{timed.milliseconds:.3g} ms a call and {filesize.decimal(max(timed.peak_bytes, 0))} at most"
        yield f"benchmark: {cost}, for {shapes or 'no input'} on {timed.threads} thread of this machine's CPU"
        if timed.costliest:
            yield "costliest ops: " + ", ".join(f"{op} {share:.0%}" for op, share in timed.costliest.items())
    if measured := device.quantization:
        examples = f"{measured.examples} example{'s' * (measured.examples != 1)} of --{measured.source}"
        sizes = f"{filesize.decimal(measured.bytes)}, where the float file has {filesize.decimal(measured.float_bytes)}"
        yield f"{measured.kind}: {sizes}"
        yield from (f"{measured.kind}: {each}, on {examples}" for each in measured.outputs)
        for loss in measured.losses:
            yield f"loses {loss.error:.2%}: the {loss.dtype} {loss.holds} of {loss.tensor}"


def rewritten_text(rewritten: Mapping[str, int]) -> str:
    return "rewritten: " + "; ".join(f"{op} ({count})" for op, count in rewritten.items())


def verification_text(verification: Verification) -> str:
    word = "verified" if verification.status == "ok" else "compared"
    text = f"{word}: {verification.runs} runs in {', '.join(verification.runtimes)}"
    text += f"; largest error {verification.max_abs_error:.2g}"
    if (worst := verification.worst) and verification.max_abs_error and verification.status != "mismatch":
        inputs = ", ".join(f"{name} {format_shape(shape)}" for name, shape in worst.inputs.items())
        text += f", in '{worst.output}' for {inputs or 'no input'} ({worst.source})"
    return text


def place(origin: Origin) -> str:
    return " > ".join([*origin.calls, origin.name])


def _counts(by_op: Mapping[str, list[Blocker]]) -> str:
    return "; ".join(f"{op} (count: {len(blockers)})" for op, blockers in by_op.items())


def _example(blocker: Blocker, verbose: bool) -> str:
    types = list(map(str, blocker.operands))
    if not verbose and len(types) > _MAX_OPERANDS:
        types = [*types[: _MAX_OPERANDS - 1], f"{len(types) - _MAX_OPERANDS + 1} more"]
    function = f" (in {blocker.origin.function})" if verbose and blocker.origin.function else ""
    return f"{blocker.op}({', '.join(types)}) at {place(blocker.origin)}{function}"


def kind_of(repair: Repair) -> tuple[str, str]:
    """Actions that differ only in the names and numbers that they quote are of one kind."""
    return repair.op, re.sub(r"'[^']*'|\d+", "", repair.action)


def _repairs(repairs: Sequence[Repair], verbose: bool) -> Iterator[str]:
    by_kind = defaultdict(list)
    for repair in repairs:
        by_kind[(repair.op, repair.action) if verbose else kind_of(repair)].append(repair)
    lines = []
    for (op, _), alike in sorted(by_kind.items()):
        names = [each.origin.name for each in alike]
        shown = ", ".join(names) if verbose or len(names) == 1 else f"{names[0]} and {len(names) - 1} more"
        lines.append(f"  repaired: {op} at {shown}: {alike[0].action}")
    yield from lines if verbose else lines[:_MAX_REPAIRS]
    if not verbose and (others := sorted(by_kind)[_MAX_REPAIRS:]):
        yield f"  repaired too: {', '.join(dict.fromkeys(op for op, _ in others))}"
