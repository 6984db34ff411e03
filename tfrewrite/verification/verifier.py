"""Decides whether a result answers as the original does."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfrewrite.ir.feed import Feed
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Signature
from tfrewrite.report.findings import Comparison, Quantization, Verification
from tfrewrite.runtimes.runner import Runner, answers_of, load_failure
from tfrewrite.support import progress
from tfrewrite.support.config.options import Options
from tfrewrite.support.diagnostics import Origin
from tfrewrite.support.isolation import jobs
from tfrewrite.verification import measurement
from tfrewrite.verification.adapter import Adapter
from tfrewrite.verification.comparison import is_inexact
from tfrewrite.verification.judgement import Compared, Judgement, Key, judge, second_opinion, what_would_settle
from tfrewrite.verification.reference import Limits, Original, Reference, Undecided
from tfrewrite.verification.signs import dependence_on_signs

_MAX_NAMED = 3


@dataclass(frozen=True)
class Result:
    """What is held against the original."""

    model: Model | None
    """None if only its converted forms are there."""
    adapter: Adapter
    limits: Limits
    runners: Sequence[Runner] = ()
    """Its converted forms."""
    tail: Model | None = None
    """The same streaming model for the frames behind the last whole block."""
    open_signs: Collection[Origin] = ()
    """The decompositions whose vectors may have other signs than TensorFlow's."""
    needs_objects: bool = True
    """Whether it may be written as a SavedModel, whose Python objects must then load."""


def verify(original: Original, result: Result, given: Sequence[Feed]) -> Verification:
    """Runs the result in TensorFlow, and then in each converted form."""
    adapter, options = result.adapter, original.options
    if fault := _interface_fault(original, adapter.signatures()):
        return Verification("mismatch", fault)
    try:
        if adapter.last_frames and not result.tail:
            raise Undecided(
                f"the last {adapter.last_frames} frames fill no block. Let --stream_frames divide the length"
            )
        progress.step("running the original", progress.Stage.RUNNING_ORIGINAL)
        reference = original.reference(adapter.signatures(fixes_length=True), list(given), result.limits)
        reference = reference.only(adapter.can_take)
        if result.open_signs and (fault := dependence_on_signs(original, reference, result.open_signs)):
            return Verification("mismatch", fault)
        tail = original.in_tensorflow(result.tail) if result.tail else None
        models = [result.model] if result.model else []
        own = [original.in_tensorflow(m, not result.needs_objects and original.may_be_served(m)) for m in models]
        runners = [adapter.runner(each, tail) for each in (*own, *result.runners)]
        return (
            _of_quantized(reference, runners[0], options)
            if runners[0].quantize
            else hold_against(reference, runners, options)
        )
    except Undecided as doubt:
        failure = _load_failure(original, result)
        message = f"not verified: {doubt}" + (f". The result does not load either: {failure}" if failure else "")
        return Verification("incomplete", message, does_result_run=not failure)


def _load_failure(original: Original, result: Result) -> str | None:
    try:
        runners = [each for each in result.runners if not each.is_second]
        runner = original.in_tensorflow(result.model) if result.model and not runners else runners[-1]
    except Undecided:  # it is not safe to load
        return None
    return load_failure(runner, original.options.time_limit)


def with_measurement(verification: Verification, measured: Quantization, options: Options) -> Verification:
    if verification.status == "mismatch":
        return verification
    largest = max((each.largest or 0.0 for each in measured.outputs), default=0.0)
    worse: Any = {"max_abs_error": largest, "worst": None} if largest > verification.max_abs_error else {}
    warnings = (*verification.warnings, *measurement.doubts(measured, options))
    verification = replace(
        verification, runtimes=(*verification.runtimes, measured.runtime), warnings=warnings, **worse
    )
    fault = measurement.fault_of(measured, options)
    return replace(verification, status="mismatch", message=fault) if fault else verification


def _of_quantized(reference: Reference, runner: Runner, options: Options) -> Verification:
    """For a given file, which has no float one behind it."""
    usual = reference.only(lambda feed: not feed.is_marginal and not feed.is_extreme)
    usual = usual.only(lambda feed: not feed.is_generated or usual.feeds[0].is_generated)
    character, first = usual.character, usual.feeds[0]
    decoded, random = ({name for _, name in each} for each in (character.decoded_outputs, character.random_outputs))
    try:
        (got,) = answers_of(runner, [usual.feeds], options.time_limit)
    except jobs.ChildFailed as failure:
        raise Undecided(f"the file {failure}") from None
    errors, fails = measurement.errors_of(got, usual.answers, decoded, random)
    has_ids = first.is_generated and measurement.has_ids(first)
    measured = Quantization(
        "quantized", runner.runtime, len(usual.feeds), first.source, errors, (), fails, 0, 0, has_ids
    )
    return with_measurement(Verification(runs=len(usual.feeds)), measured, options)


def hold_against(reference: Reference, runners: Sequence[Runner], options: Options) -> Verification:
    judgements: dict[str, Judgement] = {}
    for runner in runners:
        progress.step(f"running the result in {runner.runtime}", progress.Stage.RUNNING_RESULT)
        judgements[runner.runtime] = (second_opinion if runner.is_second else judge)(runner, reference, options)
        if judgements[runner.runtime].faults:
            break
    compared = [(runtime, each) for runtime, judgement in judgements.items() for each in judgement.compared]
    worst = max(compared, key=lambda pair: pair[1].difference.error, default=None)
    silent = _silent_outputs(reference, {key for each in judgements.values() for key in each.noise})
    random = sorted({key for each in judgements.values() for key in each.random})
    warnings = [*reference.warnings, *(text for each in judgements.values() for text in each.warnings)]
    usual = (feed for feed in reference.feeds if not feed.is_extreme and not reference.is_below_limit(feed))
    verification = Verification(
        runs=len(reference.feeds),
        runtimes=tuple(runtime for runtime, each in judgements.items() if each.has_finished),
        max_abs_error=worst[1].difference.error if worst else 0.0,
        worst=worst and _describe(reference, *worst),
        errors=_errors(reference, compared),
        reached=reference.reached,
        unreached=tuple(goal.text for goal in reference.unreached),
        warnings=tuple(dict.fromkeys([*warnings, *_limits(reference, silent, random)])),
        does_result_run=all(
            each.has_finished for each, runner in zip(judgements.values(), runners) if not runner.is_second
        ),
        examples=tuple(dict.fromkeys(usual)),
    )
    runtime, last = list(judgements.items())[-1]
    if last.faults:
        return _mismatch(verification, reference, runtime, last.faults)
    doubt = next(filter(None, (each.doubt for each in judgements.values())), None)
    if not doubt and len(silent) == len(_outputs(reference)):
        doubt = "the original gave nothing but zeros, NaN or empty outputs. Give real inputs with --verify_inputs"
    return replace(verification, status="incomplete", message=f"not verified: {doubt}") if doubt else verification


def _interface_fault(original: Original, signatures: dict[str, Signature]) -> str | None:
    for key, wanted in original.module.signatures.items():
        if key not in signatures:
            return f"the result has no signature '{key}'"
        for side in ("inputs", "outputs"):
            old, new = (sorted(getattr(each, side)) for each in (wanted, signatures[key]))
            if old != new:
                return f"the {side} of '{key}' are {', '.join(new)}, not {', '.join(old)}"
    return None


def _mismatch(verification: Verification, reference: Reference, runtime: str, faults: list[Compared]) -> Verification:
    fault = faults[0]
    feed, output = reference.feeds[fault.run], f"output '{fault.output}' of " if fault.output else ""
    when = "as the first call" if fault.is_fresh else f"in run {fault.run + 1}"
    message = f"in {runtime}, {output}'{feed.signature}' {fault.difference.fault}, {when}: {feed}"
    advice = what_would_settle(faults, feed.is_generated and not fault.is_at_loading)
    return replace(
        verification,
        status="mismatch",
        message=". ".join(filter(None, [message, advice])),
        worst=_describe(reference, runtime, fault),
        failing_inputs=feed.arrays,
    )


def _errors(reference: Reference, compared: list[tuple[str, Compared]]) -> dict[str, dict[str, float]]:
    errors: dict[str, dict[str, float]] = {}
    has_several = len({feed.signature for feed in reference.feeds} - {"serve"}) > 1
    for runtime, each in compared:
        if each.output:
            prefix = f"{reference.feeds[each.run].signature}: " if has_several else ""
            by_runtime = errors.setdefault(prefix + each.output, {})
            by_runtime[runtime] = max(by_runtime.get(runtime, 0.0), each.difference.error)
    return errors


def _describe(reference: Reference, runtime: str, compared: Compared) -> Comparison:
    feed = reference.feeds[compared.run]
    shapes = {name: array.shape for name, array in feed.arrays.items()}
    return Comparison(runtime, feed.signature, compared.output, compared.run + 1, shapes, feed.source)


def _outputs(reference: Reference) -> dict[Key, list[np.ndarray]]:
    found: dict[Key, list[np.ndarray]] = {}
    for feed, answer in zip(reference.feeds, reference.answers):
        for name, array in answer.items():
            found.setdefault((feed.signature, name), []).append(array)
    return found


def _silent_outputs(reference: Reference, noise: set[Key]) -> dict[Key, str]:
    """Those that would look the same if the result were wrong, each with what it always was."""
    silent = dict.fromkeys(noise, "as small as its own rounding")
    for key, arrays in _outputs(reference).items():
        values = [each[~np.isnan(each)] if is_inexact(each) else each for each in arrays]
        if not any(each.astype(bool).any() for each in values):
            has_nan = any(each.size for each in arrays)
            silent[key] = "zero" if any(each.size for each in values) else "NaN" if has_nan else "empty"
    return silent


def _limits(reference: Reference, silent: dict[Key, str], random: list[Key]) -> Iterator[str]:
    for (_, name), what in sorted(silent.items()):
        yield f"Output '{name}' is not verified: in the original it was always {what}. Add --verify_inputs."
    for _, name in random:
        yield f"Output '{name}' is random ({reference.character.random_op}): only type, shape and range are verified."
    if branches := [goal.text for goal in reference.unreached if goal.is_branch]:
        more = f" and {len(branches) - _MAX_NAMED} more" if len(branches) > _MAX_NAMED else ""
        yield f"No input reached {', '.join(branches[:_MAX_NAMED])}{more}, which is not verified. Add --verify_inputs."
