"""After a mismatch, finds the first node of the original whose value the result gets wrong.

Tensors of the original become outputs, and that model is rewritten, converted and compared like the user's. Many are
exposed at once. Where that hides the fault, as it does for a wrong fusion, they are exposed one at a time. To look
inside a branch or a loop, the side that is taken, or the first trips, are written out in its place.
"""

from __future__ import annotations

import math
import time
from dataclasses import replace
from typing import Any

import numpy as np

from tfrewrite.driver import candidate, passes, run
from tfrewrite.driver.outcome import Outcome, RealInputs
from tfrewrite.driver.verification import original_of
from tfrewrite.frontend.exporter import export_model, finish
from tfrewrite.ir import clones, traits
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.feed import Feed
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.loop import Loop
from tfrewrite.ir.model import Model
from tfrewrite.ir.module import Port, Signature, tensor_name
from tfrewrite.report.findings import FirstDifference
from tfrewrite.runtimes.runner import Rejection, Runner, answers_of
from tfrewrite.runtimes.tensorflow_runner import TENSORFLOW
from tfrewrite.support import progress
from tfrewrite.support.config.import_config import GraphImportConfig
from tfrewrite.support.diagnostics import Error
from tfrewrite.support.isolation import jobs
from tfrewrite.verification.adapter import Adapter
from tfrewrite.verification.comparison import Tolerance
from tfrewrite.verification.reference import Undecided

_MAX_SECONDS = 90
_MAX_EXPOSED = 128
_MAX_TRIPS = 15
_EXPOSED_TYPES = ("float32", "float64", "int32", "int64", "uint8", "bool", "complex64")


def first_difference(outcome: Outcome) -> FirstDifference | None:
    """None if the mismatch is not one of values, or does not show in a part of the model."""
    verification, options = outcome.verification, outcome.plan.options
    if not verification or not verification.worst or verification.failing_inputs is None:
        return None
    if options.stream_frames or options.text_as_bytes or options.verify_file:
        return None
    progress.step("looking for the first difference", progress.Stage.RUNNING_RESULT)
    finder = None
    try:
        with progress.muted():
            (finder := _Finder(outcome)).search()
    except (Error, Undecided, jobs.ChildFailed):  # a part of a model may not convert. What was found so far stands
        pass
    if not finder or not finder.fault:
        return None
    node, repairs = finder.wrong.node, outcome.candidate.module.notes.repairs
    actions = dict.fromkeys(each.action for each in repairs if each.origin == node.origin)
    return FirstDifference(node.op, node.origin, finder.fault, tuple(actions))


class _Finder:
    def __init__(self, outcome: Outcome) -> None:
        assert outcome.verification and outcome.verification.worst
        self._worst, self._arrays = outcome.verification.worst, dict(outcome.verification.failing_inputs or {})
        self._outcome, self._source = outcome, outcome.source.model
        self._original = original_of(outcome.plan, self._source, outcome.build.subject.scratch)
        self._module = passes.raised(self._source, outcome.plan)
        self._signature = self._module.signatures[self._worst.signature]
        clones.inline_calls(self._module.graph, self._module.graph.ordered(self._module.roots([self._signature])))
        self._deadline = time.monotonic() + min(_MAX_SECONDS, outcome.plan.options.time_limit)
        self._right: set[Node | Value] = set()
        self._trips: dict[Node, tuple[int, int]] = {}
        """For each loop, how many trips are written out, and how many it takes."""
        output = self._signature.outputs[self._worst.output or next(iter(self._signature.outputs))]
        self.wrong: Value = self._module.tensor(output.tensor).source()
        self.fault: str | None = None

    def search(self) -> None:
        is_bisecting = False
        while time.monotonic() < self._deadline:
            suspects = self._suspects()
            if not suspects and self.fault and not self._open():
                return
            if suspects and is_bisecting and self.fault:
                exposed = [suspects[len(suspects) // 2]]
            elif suspects or not self.fault:
                exposed = [
                    *([] if is_bisecting else suspects[:: math.ceil(len(suspects) / _MAX_EXPOSED) or 1]),
                    self.wrong,
                ]
            else:
                continue
            faults = self._faults(exposed)
            if len(exposed) > 1 and (not faults or not faults[-1]):
                is_bisecting = True
            elif faults is not None and not self.fault and not any(faults):
                return
            else:
                self._note(exposed, faults or ["makes the result fail"])

    def _note(self, exposed: list[Value], faults: list[str | None]) -> None:
        for value, fault in zip(exposed, faults):
            if fault:
                self.wrong, self.fault = value, fault
                return
            self._right.update(self._module.graph.ordered([value.node]) if not value.node.bodies else ())
            self._right.add(value)

    def _suspects(self) -> list[Value]:
        """What the wrong value is computed from, in order, and is not known to be right."""
        nodes, fed = self._module.graph.ordered([self.wrong.node])[:-1], set[Node]()
        for node in nodes:
            if node.op in ("Placeholder", "ReadVariableOp") or fed.intersection(node.predecessors()):
                fed.add(node)
        return [
            value
            for node in nodes
            if node in fed and node not in self._right and (node.bodies or node.op not in traits.STRUCTURE)
            for value in node.outputs
            if value not in self._right and value.users and value.dtype and value.dtype.name in _EXPOSED_TYPES
        ]

    def _open(self) -> bool:
        """Writes out a part of the loop or branch that made the wrong value, or the list that it was read from."""
        lists = (each.source().node for each in self.wrong.node.inputs if each.dtype.name == "variant")
        node = next((each for each in (self.wrong.node, *lists) if each.bodies), None)
        if node is None:
            return False
        if loop := Loop.of(node):
            done, total = self._trips.get(node) or (0, self._count_trips(loop))
            if not (more := min(done + 1, total - done, _MAX_TRIPS - done)):
                return False
            for _ in range(more):
                node.set_inputs(clones.splice(loop.body, node.body, node.inputs)[0])
            self._trips[node] = done + more, total
            self._right -= {node, *node.outputs}
        else:
            kept = clones.identity(self.wrong, "wrong")
            choice = int(self._wanted([node.inputs[0]])[1][0].item())
            index = int(not choice) if node.op in traits.IFS else choice if 0 <= choice < len(node.bodies) else -1
            clones.inline(node, node.bodies[index])
            self.wrong = kept
        kept = clones.identity(self.wrong, "wrong")
        clones.inline_calls(self._module.graph, self._module.graph.ordered([kept.node]))
        self.wrong = kept.source()
        return True

    def _count_trips(self, loop: Loop) -> int:
        b = Builder.replacing(self._module, loop.node)
        count = loop.add_variable(b.constant(0), ())
        loop.set_next(count.index, b.inside(loop.body).add(count, 1))
        return int(self._wanted([loop.outputs[count.index]])[1][0])

    def _faults(self, values: list[Value]) -> list[str | None] | None:
        """How each value differs in the result. None if the result fails."""
        model, wanted = self._wanted(values)
        plan, (signature,) = self._outcome.plan, model.signatures.values()
        sides = (",".join(port.tensor for port in side.values()) for side in (signature.inputs, signature.outputs))
        names: dict[str, Any] = {} if model.saved_model else dict(zip(("input_arrays", "output_arrays"), sides))
        plain = {"quantize": None, "calibration_inputs": (), "keep_float": None, "inference_input_type": "float32"}
        variant = plan.variant(GraphImportConfig.from_flags(**names), inference_output_type="float32", **plain)
        variant = replace(variant, rewrites=plan.rewrites)
        made = candidate.prepare(variant, candidate.Source("", model if model.saved_model else Model(model.graph_def)))
        if self._worst.runtime == TENSORFLOW:
            runner = self._original.in_tensorflow(made.model)
        elif (built := run.build(variant, made, RealInputs())).can_run and built.file and plan.target.runner:
            runner = plan.target.runner(built.file)
        else:
            raise Undecided
        runner, ((key, ports),) = Adapter(made.module).runner(runner), Adapter(made.module).signatures().items()
        fed = (
            self._arrays if model.saved_model else {a: self._arrays[b] for a, b in zip(ports.inputs, signature.inputs)}
        )
        if got := self._run(runner, Feed(key, fed), list(signature.outputs if model.saved_model else ports.outputs)):
            return [Tolerance(plan.options).compare(new, old, 0, True).fault for new, old in zip(got, wanted)]
        return None

    def _wanted(self, values: list[Value]) -> tuple[Model, list[np.ndarray]]:
        """The original with these values as its outputs, and what TensorFlow gives for them."""
        outputs = {}
        for value in values:
            name = tensor_name(copy := clones.identity(value, "exposed"))
            self._module.pin(name, copy)
            outputs[copy.node.name] = Port(name)
        self._module.signatures = {"serving_default": Signature(self._signature.inputs, outputs)}
        finish(self._module)
        model = export_model(self._module, self._source)
        runner = self._original.in_tensorflow(model)
        if (wanted := self._run(runner, Feed("serving_default", self._arrays), list(outputs))) is None:
            raise Undecided
        return model, wanted

    def _run(self, runner: Runner, feed: Feed, names: list[str]) -> list[np.ndarray] | None:
        ((answer,),) = answers_of(runner, [[feed]], self._outcome.plan.options.time_limit)
        return None if isinstance(answer, Rejection) else [answer[name] for name in names]
