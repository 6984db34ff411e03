"""The two jobs on a .tflite file that is given, and not made here: --check, and --verify_file."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import tensorflow as tf

from tfrewrite.driver import candidate as candidates
from tfrewrite.driver import verification
from tfrewrite.driver.candidate import Candidate, Source
from tfrewrite.driver.outcome import Build, Outcome, RealInputs
from tfrewrite.driver.plan import Plan, Verify
from tfrewrite.ir.graph import Body
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Module, Port, Signature
from tfrewrite.lite.program import Interface, Program, Tensor
from tfrewrite.runtimes import converter, foreign_file
from tfrewrite.runtimes.reply import Reply
from tfrewrite.support.diagnostics import Cause, UsageError
from tfrewrite.support.shapes import Shape
from tfrewrite.targets.common.subject import Subject
from tfrewrite.targets.common.target import Check
from tfrewrite.verification import verifier
from tfrewrite.verification.adapter import Adapter


def check_file(plan: Plan, label: str) -> Outcome:
    """Holds the file against the target. Its interface stands in for the model, which is not there."""
    if not plan.can.tflite or plan.verify is not Verify.NO or plan.quantization:
        raise UsageError("A .tflite file can only be checked, for a target that runs one. To verify it: --verify_file.")
    program = foreign_file.read(file := Path(label).expanduser(), plan.options.time_limit)
    signatures = {each.key: _signature(program, each) for each in program.interfaces}
    model = Model(tf.compat.v1.GraphDef(), signatures, path=file)
    module = Module(Body("main"), model.graph_def, signatures)
    subject = Subject(model, module, plan.options, plan.can, has_graph=False)
    foreign = (e for e in converter.custom_operators(file) if not (plan.can.select_ops and e.cause is Cause.FLEX))
    check = plan.target.check(subject, Reply(tuple(foreign), flatbuffer=file))
    built = Build(subject, check, file)
    timed = verification.benchmark(plan, built, RealInputs(verification.given_for(plan, signatures)), None)
    return Outcome(plan, Source(label, model), Candidate(module, model, has_graph=False), built, None, timed)


def verify_file(plan: Plan, source: Source) -> Outcome:
    """Runs the model and the file of --verify_file on the same inputs, of the sizes that the file takes."""
    program = foreign_file.read(file := Path(plan.options.verify_file or ""), plan.options.time_limit)
    candidate = candidates.prepare(plan, source)
    interfaces = foreign_file.matched(program, candidate.module.signatures)
    subject = Subject(candidate.model, candidate.module, plan.options, plan.can)
    own = {key: _narrowed(candidate.module.signatures[key], program, each) for key, (_, each) in interfaces.items()}
    original = verification.original_of(plan, source.model, subject.scratch)
    original.module.signatures = {key: original.module.signatures[key] for key in own}
    runner, adapter = foreign_file.runner(file, program, interfaces), Adapter(replace(candidate.module, signatures=own))
    result = verifier.Result(None, adapter, candidate.limits, [runner])
    verified = verification.saving_failure(
        plan, source, verifier.verify(original, result, verification.given_for(plan, own))
    )
    return Outcome(plan, source, candidate, Build(subject, Check(), file), verified)


def _shape(tensor: Tensor) -> Shape:
    return tuple(None if size < 0 else size for size in tensor.shape)


def _signature(program: Program, interface: Interface) -> Signature:
    graph = program.graphs[interface.graph]
    sides = (
        {name: Port(name, tf.as_dtype(tensors[at].dtype), _shape(tensors[at])) for name, at in places.items()}
        for places, tensors in ((interface.inputs, graph.inputs), (interface.outputs, graph.outputs))
    )
    return Signature(next(sides), next(sides))


def _narrowed(signature: Signature, program: Program, interface: Interface) -> Signature:
    """The converter writes an unknown rank as a scalar."""
    shapes = {name: _shape(program.graphs[interface.graph].inputs[at]) for name, at in interface.inputs.items()}
    inputs = {name: replace(port, shape=shapes[name] or port.shape) for name, port in signature.inputs.items()}
    return replace(signature, inputs=inputs)
