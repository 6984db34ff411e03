"""The stages after the rewrite: convert, edit the flatbuffer, check, verify, report."""

from __future__ import annotations

import shutil
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path

from tfrewrite.driver import devices, hints
from tfrewrite.driver.candidate import Candidate, Request, rewritten
from tfrewrite.driver.remedies import Trial
from tfrewrite.driver.status import Evidence, derive_status, failing
from tfrewrite.ir.module import Port, Signature
from tfrewrite.report.findings import Device, Findings, Quantization, Remedy, Verification
from tfrewrite.runtimes import flatbuffer
from tfrewrite.runtimes.editing.program import Program
from tfrewrite.runtimes.running import Feed, Runner
from tfrewrite.support import background, progress
from tfrewrite.support.diagnostics import Blocker, Origin, UsageError
from tfrewrite.support.shapes import TensorType
from tfrewrite.targets import target_for
from tfrewrite.targets.common.converting import is_allowed
from tfrewrite.targets.common.subject import Subject
from tfrewrite.targets.common.target import Check, Conversion, Flatbuffer
from tfrewrite.verifying import examples, given, text
from tfrewrite.verifying.reference import Original, Reference, Undecided
from tfrewrite.verifying.verifier import verify


class Stages:
    """Each stage runs once, when it is first needed. Its result is frozen, and it reads only earlier ones."""

    def __init__(self, candidate: Candidate) -> None:
        self.candidate = candidate
        self.options = candidate.request.options
        self.target = target_for(self.options)

    @cached_property
    def _subject(self) -> Subject:
        scratch = Path(tempfile.mkdtemp(prefix="tfrewrite-"))
        weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        is_verified = self.is_verified(for_flatbuffer=False)
        return Subject(self.candidate.model, self.candidate.module, self.options, scratch, self._examples, is_verified)

    @cached_property
    def _examples(self) -> tuple[Feed, ...]:
        module, sources = self.candidate.module, self.options.calibration_inputs
        feeds = examples.read_examples(sources, devices.whole_signatures(module), module.stream) if sources else []
        return tuple(devices.in_whole_blocks(feeds, module, "calibration_inputs"))

    @cached_property
    def _given_feeds(self) -> list[Feed]:
        signatures = self._with_strings(devices.whole_signatures(self.candidate.module))
        feeds = given.read_feeds(self.options.verify_inputs, signatures)
        return list(devices.in_whole_blocks(feeds, self.candidate.module, "verify_inputs"))

    @property
    def _takes_bytes(self) -> bool:
        return self.options.text_as_bytes and self.candidate.is_rewritten

    def _with_strings(self, signatures: dict[str, Signature]) -> dict[str, Signature]:
        return text.with_strings(signatures, self._original.module.signatures) if self._takes_bytes else signatures

    def _as_the_original(self, runner: Runner) -> Runner:
        runner = devices.over_whole_sequences(self.candidate.module, self._runner_for_frames, runner)
        return text.taking_strings(runner, self._original.module.signatures) if self._takes_bytes else runner

    @cached_property
    def _runner_for_frames(self) -> Callable[[int], Runner]:
        return cache(self._for_frames)

    @cached_property
    def _converted(self) -> Conversion:
        return self.target.convert(self._subject) if self.target.convert else Conversion()

    @cached_property
    def edited(self) -> Conversion:
        return replace(self._converted, flatbuffers=tuple(map(self._edit, self._converted.flatbuffers)))

    def _edit(self, file: Flatbuffer) -> Flatbuffer:
        is_stock = not self.candidate.is_rewritten and not self.options.is_integer
        if is_stock or not (edits := self.target.edits(self.options)):
            return file
        program = Program.of(flatbuffer.read(file.path))
        for edit in edits:
            edit(program)
        edited = replace(file, path=file.path.with_suffix(".edited.tflite"))
        edited.path.write_bytes(program.pack())
        return edited

    @cached_property
    def check(self) -> Check:
        check = devices.with_floats_allowed(self.target.check(self._subject, self.edited), self.options)
        if self.keeps_refused_list and not check.blockers:  # the converter may cope, and still nothing is written
            return replace(check, blockers=self._subject.list_ops())
        return check

    @property
    def keeps_refused_list(self) -> bool:
        return bool(self.candidate.module.notes.refused) and not self.options.allow_tensorlist_pass_through

    @cached_property
    def _original(self) -> Original:
        request = self.candidate.request
        return Original(*request.runnable(), request.raised, self.options, self._subject.scratch)

    @cached_property
    def _reference(self) -> Callable[[], Reference]:
        """A small original starts at once, and runs while the converter works."""
        signatures = devices.whole_signatures(self.candidate.module, has_fixed_length=True)
        work = partial(self._original.reference, self._with_strings(signatures), self._given_feeds)
        return background.start(work) if self._original.is_small else cache(work)

    def _for_frames(self, frames: int) -> Runner:
        request = replace(self.candidate.request, options=replace(self.options, stream_frames=frames, dump_ir=None))
        try:
            return self._original.in_tensorflow(rewritten(request).model)
        except UsageError:
            raise Undecided(f"the last {frames} frames fill no block. Let --stream_frames divide the length") from None

    @cached_property
    def _quantization(self) -> Quantization | None:
        files, runner = self.edited.flatbuffers, self.target.runner
        is_unfit = len(files) < 2 or self.check.blockers or self.check.stopped
        if not self.options.has_integer_form or is_unfit or not runner:
            return None
        progress.step("measuring the integer model")
        forms = [(each.path, runner(each, self._subject)) for each in files]
        subject = self._subject
        if self.options.has_stated_ranges and not self._given_feeds:
            try:
                subject = replace(subject, examples=devices.over_input_ranges(self._reference().feeds, files[-1]))
            except Undecided:  # the verification says why
                return None
        return devices.measured(forms, subject, self._given_feeds, self.edited.losses)

    @cached_property
    def device(self) -> Device:
        states = devices.states_of(self.candidate.module, self.edited.flatbuffers)
        return Device(self.check.ops_to_register, self.check.arena_bytes, states, self._quantization)

    def _converted_runners(self) -> list[Runner]:
        runner, runnable = self.target.runner, () if self.check.blockers else self.edited.flatbuffers
        exact = runnable[:1] if self.options.has_integer_form else runnable  # integers are held against floats
        return [runner(each, self._subject) for each in exact] if runner else []

    @cached_property
    def verification(self) -> Verification:
        verification = verify(
            self._original,
            self._reference,
            self.candidate.model,
            self._converted_runners if self.target.runner else None,
            self._as_the_original,
            devices.whole_signatures(self.candidate.module),
        )
        if self._quantization:
            verification = devices.with_integers_judged(verification, self._quantization, self.options)
        if self.options.save_failing_inputs and verification.failing_inputs is not None:
            return _with_inputs_saved(
                verification, Path(self.options.save_failing_inputs), self.candidate.request.reads
            )
        return verification

    def requires_verification(self, for_flatbuffer: bool) -> bool:
        """Whether one that cannot decide is a failure, and not just a warning."""
        asked = self.options.verify
        return for_flatbuffer or bool(self.options.verify_inputs) if asked is None else asked

    def is_verified(self, for_flatbuffer: bool) -> bool:
        if self.options.verify is not None or self.options.verify_inputs:
            return self.options.verify is not False
        if self.candidate.is_rewritten and self.target.runner:
            return not self.keeps_refused_list
        return for_flatbuffer and not self.check.stopped and not failing(self.check, self.options)

    @cached_property
    def _explained(self) -> tuple[tuple[Blocker, ...], Remedy | None]:
        return hints.explain(self.candidate, self.check.blockers, self._trial)

    def _trial(self, request: Request) -> Trial:
        """What a rewrite with other flags comes to. A check runs no model, so its trials do not either."""
        if not self.candidate.is_rewritten and not self.options.verify:
            request = replace(request, options=replace(request.options, verify=False, verify_inputs=()))
        stages = Stages(rewritten(request))
        blockers = tuple(each for each in stages.check.blockers if not is_allowed(each, request.options))
        if blockers or stages.check.stopped:
            return Trial("unsupported", blockers)
        evidence = stages._evidence(for_flatbuffer=False)
        status, _ = derive_status(evidence, request.options)
        return Trial(status, needs_inputs=status == "ok" and bool(evidence.gap) and not stages.check.blockers)

    def _evidence(self, for_flatbuffer: bool) -> Evidence:
        self._given_feeds  # noqa: B018  # a bad file is told before the long stages
        verification = self.verification if self.is_verified(for_flatbuffer) else None
        must_decide = self.requires_verification(for_flatbuffer)
        return Evidence(self.check, self.keeps_refused_list, verification, must_decide, bool(self.target.runner))

    def findings(self, for_flatbuffer: bool = False) -> Findings:
        """`for_flatbuffer` says that a .tflite file is wanted, which is verified by default."""
        request, notes = self.candidate.request, self.candidate.module.notes
        evidence = self._evidence(for_flatbuffer)
        status, message = derive_status(evidence, self.options)
        blockers, remedy = self._explained
        signature = next(iter(self.candidate.module.signatures.values()))
        input_types, output_types = devices.integer_types(self.edited.flatbuffers, self.options)
        repairs = {(each.op, each.origin.name, each.origin.function, each.action): each for each in notes.repairs}
        return Findings(
            path=request.label,
            status=status,
            message=message,
            target=self.options.target_name,
            inputs=_types(signature.inputs, input_types),
            outputs=_types(signature.outputs, output_types),
            rewritten=dict(sorted(notes.rewritten.items())),
            repairs=tuple(repairs.values()),
            random_nodes=tuple((op, Origin(*place)) for place, op in notes.random.items()),
            blockers=blockers,
            remedy=remedy,
            allowed=(*self.options.allow_ops, *(e.op for e in self.check.blockers if is_allowed(e, self.options))),
            verification=evidence.verification,
            device=self.device,
            warnings=(*request.source.warnings, *notes.warnings, *evidence.warnings(status)),
        )


def _with_inputs_saved(verification: Verification, file: Path, reads: list[Path]) -> Verification:
    try:
        given.save_feed(verification.failing_inputs or {}, file, reads)
        note = f"The inputs that showed the mismatch are in '{file}'."
    except UsageError as error:  # the mismatch matters more
        note = f"--save_failing_inputs: {error}"
    return replace(verification, warnings=(*verification.warnings, note))


def _types(ports: dict[str, Port], in_file: dict[str, str]) -> dict[str, TensorType]:
    return {
        name: TensorType(in_file.get(name, port.dtype and port.dtype.name), port.shape) for name, port in ports.items()
    }
