"""The last stage, for the command and the Python API alike: what the plan asks for is written."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tfrewrite.driver.candidate import Candidate
from tfrewrite.driver.findings import device_of
from tfrewrite.driver.outcome import Outcome
from tfrewrite.driver.plan import Plan
from tfrewrite.frontend.formats import destinations, frozen_graphs, model_writer
from tfrewrite.frontend.formats.suffixes import Format
from tfrewrite.lite import c_array
from tfrewrite.support import progress


def check_destinations(plan: Plan, model_files: Sequence[Path]) -> None:
    """Refuses, before any work is done, an output that could not be written at the end."""
    reads = [*model_files, *plan.reads]
    if plan.path:
        (destinations.check_folder if plan.format is Format.SAVED_MODEL else destinations.check_file)(plan.path, reads)
    for file, is_named in zip(plan.c_files, (True, False)):
        destinations.check_file(file, reads, is_named)
    if plan.options.save_failing_inputs:
        destinations.check_file(Path(plan.options.save_failing_inputs), reads)


def write(outcome: Outcome) -> dict[str, int]:
    """Writes nothing unless the outcome allows it. Returns the bytes of each file or folder."""
    plan, file = outcome.plan, outcome.build.file
    if not plan.format or not outcome.may_write:
        return {}
    if plan.format is not Format.TFLITE:
        write_model(plan, outcome.candidate)
    elif file:
        contents: dict[Path, Path | bytes] = {plan.path: file} if plan.path else {}
        contents.update(zip(plan.c_files, _c_texts(outcome, file) if plan.c_files else ()))
        destinations.write_files(contents, [*plan.reads, *outcome.source.files], unnamed=plan.c_files[1:])
    paths = [*filter(None, [plan.path]), *plan.c_files]
    return {str(each): sum(f.stat().st_size for f in (each, *each.rglob("*")) if f.is_file()) for each in paths}


def write_model(plan: Plan, candidate: Candidate) -> None:
    """Writes the candidate as a GraphDef or a SavedModel."""
    assert plan.path
    progress.step("writing", progress.Stage.WRITING)
    model = candidate.model
    is_frozen = model.saved_model and plan.format is Format.GRAPH_DEF
    model_writer.save(
        frozen_graphs.freeze(model) if is_frozen else model, plan.path, [*plan.reads, *model_writer.files_of(model)]
    )


def _c_texts(outcome: Outcome, file: Path) -> tuple[bytes, bytes]:
    signature, device = next(iter(outcome.candidate.module.signatures.values())), device_of(outcome)
    notes = [f"Input {place}: {name}" for place, name in enumerate(signature.inputs)]
    notes += [f"Output {place}: {name}" for place, name in enumerate(signature.outputs)]
    for state in device.states or ():
        notes.append(
            f"Fill {state.input} with {state.zero_point} at first, and copy {state.output} to it after each call."
        )
    notes += [f"Ops to register: {' '.join(device.ops_to_register)}"] if device.ops_to_register else []
    if count := device.resource_variables:
        notes.append(
            f"Pass MicroResourceVariables::Create(allocator, {count}) to the interpreter: the model has state."
        )
    content, stem = file.read_bytes(), outcome.plan.c_files[0].stem
    return c_array.source(content, stem).encode(), c_array.header(
        len(content), stem, device.arena_bytes, notes
    ).encode()
