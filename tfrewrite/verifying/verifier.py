"""Decides whether a result answers as the original does."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Signature
from tfrewrite.report.findings import Comparison, Verification
from tfrewrite.runtimes.running import Runner, answers_once_known, load_failure
from tfrewrite.support import background, progress
from tfrewrite.support.config.options import Options
from tfrewrite.verifying.comparison import is_inexact
from tfrewrite.verifying.judging import Compared, Judgement, Key, judge, what_would_settle
from tfrewrite.verifying.reference import Original, Reference, Undecided
from tfrewrite.verifying.updates import with_plain_updates

_MAX_NAMED = 3


def verify(
    original: Original,
    reference: Callable[[], Reference],
    result: Model,
    convert: Callable[[], list[Runner]] | None,
    adapt: Callable[[Runner], Runner],
    signatures: dict[str, Signature],
) -> Verification:
    """The result runs in TensorFlow, and then in each converted form. `adapt` makes a runner take `signatures`."""
    if fault := _interface_fault(original, signatures):
        return Verification("mismatch", fault)

    def ahead_of_time() -> Judgement:
        runner = adapt(original.in_tensorflow(stand_in()))
        answers = answers_once_known(runner, lambda: reference().feeds, original.options.time_limit)
        return judge(runner, reference(), original.options, answers)

    # A small result need not wait for the converter, whose file will try the real updates.
    stand_in = cache(partial(with_plain_updates, result))
    early = background.start(ahead_of_time) if convert and original.is_small else None
    converted = convert() if convert else []
    try:
        progress.step("running the original")
        known = reference()
        works: list[Callable[[], Judgement]] = [partial(judge, adapt(e), known, original.options) for e in converted]
        if early and (converted or stand_in() is result):
            works = [early, *map(background.start, works)]
        else:
            works.insert(0, partial(judge, adapt(original.in_tensorflow(result)), known, original.options))
        return _verdict(known, zip(["TensorFlow", *(each.runtime for each in converted)], works))
    except Undecided as doubt:
        failure = _load_failure(original, result, converted)
        message = f"not verified: {doubt}" + (f". The result does not load either: {failure}" if failure else "")
        return Verification("incomplete", message, does_result_run=not failure)


def _load_failure(original: Original, result: Model, converted: list[Runner]) -> str | None:
    try:
        return load_failure(converted[-1] if converted else original.in_tensorflow(result), original.options.time_limit)
    except Undecided:  # it is not safe to load
        return None


def hold_against(reference: Reference, runners: Sequence[Runner], options: Options) -> Verification:
    return _verdict(reference, ((each.runtime, partial(judge, each, reference, options)) for each in runners))


def _verdict(reference: Reference, works: Iterable[tuple[str, Callable[[], Judgement]]]) -> Verification:
    judgements: dict[str, Judgement] = {}
    for runtime, judged in works:
        progress.step(f"running the result in {runtime}")
        judgements[runtime] = judged()
        if judgements[runtime].faults:
            break
    compared = [(runtime, each) for runtime, judgement in judgements.items() for each in judgement.compared]
    worst = max(compared, key=lambda pair: pair[1].difference.error, default=None)
    silent = _silent_outputs(reference, {key for each in judgements.values() for key in each.noise})
    random = sorted({key for each in judgements.values() for key in each.random})
    warnings = [*reference.warnings, *(text for each in judgements.values() for text in each.warnings)]
    verification = Verification(
        runs=len(reference.feeds),
        runtimes=tuple(runtime for runtime, each in judgements.items() if each.has_finished),
        max_abs_error=worst[1].difference.error if worst else 0.0,
        worst=worst and _describe(reference, *worst),
        errors=_errors(reference, compared),
        reached=reference.reached,
        unreached=tuple(goal.text for goal in reference.unreached),
        warnings=tuple(dict.fromkeys([*warnings, *_limits(reference, silent, random)])),
        does_result_run=all(each.has_finished for each in judgements.values()),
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
    advice = what_would_settle(faults, feed.is_generated and "does not load" not in message)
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
