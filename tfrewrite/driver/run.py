"""The order of the stages. It is written here, and nowhere else."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from tfrewrite.driver import candidate as candidates
from tfrewrite.driver import conversion, files, output, verification
from tfrewrite.driver.candidate import Candidate, Source
from tfrewrite.driver.outcome import Build, Outcome, RealInputs
from tfrewrite.driver.plan import Plan
from tfrewrite.report.findings import Verification
from tfrewrite.runtimes.foreign_file import is_tflite
from tfrewrite.runtimes.reply import Reply
from tfrewrite.targets.common.subject import Subject


def run_on(plan: Plan, model: Any) -> Outcome:
    """Loads a model, or takes a .tflite file that is to be checked, and goes as far as the verdict."""
    if not plan.rewrites and isinstance(model, str | os.PathLike) and is_tflite(Path(model).expanduser()):
        return files.check_file(plan, os.fspath(model))
    source = candidates.load(plan, model)
    output.check_destinations(plan, source.files)
    return files.verify_file(plan, source) if plan.options.verify_file else run(plan, source)


def run(plan: Plan, source: Source) -> Outcome:
    """Takes a loaded model as far as its verdict. `output.write` then writes what the verdict allows."""
    candidate = candidates.prepare(plan, source)
    inputs = verification.read_inputs(plan, source, candidate)
    built = build(plan, candidate, inputs)
    is_verified = verification.is_worth_running(plan, candidate, built)
    verified = verification.verify(plan, source, candidate, built, inputs) if is_verified else None
    return conclude(plan, source, candidate, built, inputs, verified)


def conclude(
    plan: Plan, source: Source, candidate: Candidate, built: Build, inputs: RealInputs, verified: Verification | None
) -> Outcome:
    """The stages after the verification: a quantized file is measured, and any file may be timed."""
    measured = verification.measure(plan, source, candidate, built, inputs, verified)
    timed = verification.benchmark(plan, built, inputs, verified)
    return Outcome(
        plan, source, candidate, built, verification.with_verdict(plan, verified, measured), timed, measured, inputs
    )


def build(plan: Plan, candidate: Candidate, inputs: RealInputs) -> Build:
    """Brings the candidate into the target's form, and checks that."""
    subject = Subject(candidate.model, candidate.module, plan.options, plan.can)
    return finish(plan, candidate, subject, conversion.convert(plan, subject), inputs)


def finish(plan: Plan, candidate: Candidate, subject: Subject, converted: Reply, inputs: RealInputs) -> Build:
    """The stages after the converter: quantize, lower, check."""
    quantized = conversion.quantize(plan, subject, converted, inputs.examples)
    made = quantized.file or converted.flatbuffer
    file = made and conversion.lower(plan, subject, made)
    reply = Reply(converted.complaints + quantized.complaints, converted.stopped or quantized.stopped, file)
    check = plan.target.check(subject, reply)
    if candidate.refused_list and not check.blockers:  # the converter may cope, and still nothing is written
        return Build(subject, replace(check, blockers=subject.list_ops()))
    return Build(subject, check, file, converted, quantized)
