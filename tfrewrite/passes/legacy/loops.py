"""A TF1 frame becomes a While.

A loop variable is Enter -> Merge -> Switch, and from there on to an Exit, or through the body and a NextIteration back
to the Merge. The condition is what LoopCond needs, and the body is what the NextIteration nodes need.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial

from tfrewrite.ir import calls
from tfrewrite.ir.graph import Node, Value, legal_name
from tfrewrite.passes.legacy import regions
from tfrewrite.passes.legacy.frames import Frame
from tfrewrite.passes.legacy.regions import ENTERS, EXITS, MERGES, NEXT_ITERATIONS, SWITCHES, Unstructured


class Loop:
    """Making one changes nothing, and raises Unstructured unless `raise_to_while` will work."""

    def __init__(self, frame: Frame) -> None:
        if frame.flaw:
            raise frame.flaw
        self._frame = frame
        self._members = set(frame.nodes)
        self._test = self._only_loop_cond()
        self._switches = dict.fromkeys(n for n in self._of(SWITCHES) if n.inputs[1].source().node is self._test)
        merges = [node for node in self._of(MERGES) if any(value.node.op in NEXT_ITERATIONS for value in node.inputs)]
        self._variables = {merge: self._ends_of(merge) for merge in merges}
        self._invariants = [node for node in self._of(ENTERS) if node.attr("is_constant")]
        self._slots = {node.outputs[0]: slot for slot, node in enumerate([*merges, *self._invariants])}
        self._boundary = {*merges, *self._invariants, *self._switches}
        self._exit_slots = {node: self._exit_slot(node) for node in self._of(EXITS)}
        self._divide()

    def _of(self, ops: tuple[str, ...]) -> list[Node]:
        return [node for node in self._frame.nodes if node.op in ops]

    def _only_loop_cond(self) -> Node:
        tests = self._of(("LoopCond",))
        if len(tests) != 1:
            raise Unstructured(self._frame.nodes[0], f"opens a frame with {len(tests)} LoopCond nodes")
        return tests[0]

    def _ends_of(self, merge: Node) -> tuple[Node, Node]:
        """The Enter and the NextIteration of a loop variable."""
        first, last = sorted((merge.inputs[0].node, merge.inputs[-1].node), key=lambda node: node.op not in ENTERS)
        if len(merge.inputs) != 2 or first.op not in ENTERS or first.attr("is_constant") or last not in self._members:
            raise Unstructured(merge, "does not join one Enter and one NextIteration")
        if merge.outputs[1].users or merge.controls:
            raise Unstructured(merge, "is a loop variable with a control input, or whose value_index is read")
        return first, last

    def _exit_slot(self, node: Node) -> int:
        leaving = node.inputs[0].source()
        if leaving.node not in self._switches or leaving.index or leaving.node.inputs[0].source() not in self._slots:
            raise Unstructured(node, "does not take a loop variable from the false side of its Switch")
        return self._slots[leaving.node.inputs[0].source()]

    def _divide(self) -> None:
        """Finds the nodes of the condition and of the body. One without state may be in both."""
        steps = [step for _, step in self._variables.values()]
        gated = self._gated()
        effects = [n for n in self._frame.nodes if n.op not in regions.CONTROL_FLOW_OPS and calls.has_effects(n)]
        self._test_controls = [other for node in (*self._switches, *self._exit_slots) for other in node.controls]
        self._step_controls = [other for step in steps for other in step.controls]
        self._test_nodes = self._needed([self._test.outputs[0]], self._test_controls)
        self._step_nodes = self._needed(
            [step.inputs[0] for step in steps], [*self._step_controls, *(node for node in effects if node in gated)]
        )
        in_test = set(self._test_nodes)
        for node in self._test_nodes:
            if node in gated:
                raise Unstructured(node, "is needed by the loop's condition and runs in its body")
        for node in effects:
            if node not in gated and node not in in_test:
                raise Unstructured(node, "has an effect and is in neither the loop's condition nor its body")
        for node in self._step_nodes:
            if node in in_test and calls.is_stateful(node):
                raise Unstructured(node, "has state, and both the loop's condition and its body read it")
        for node in self._frame.nodes:
            if node.op not in EXITS and regions.is_fetched(node):
                raise Unstructured(node, "is an output from inside a loop")
        regions.check_movable([*self._test_nodes, *self._step_nodes])

    def _gated(self) -> set[Node]:
        """The nodes that run only if the condition holds."""

        def followers(node: Node) -> list[Node]:
            users = () if node.op in NEXT_ITERATIONS else _all_users(node)
            return [user for each in users for user in each if user in self._members]

        return set(regions.ancestors((user for node in self._switches for user in node.outputs[1].users), followers))

    def _needed(self, values: list[Value], controls: list[Node]) -> list[Node]:
        def inner(values: Iterable[Value], controls: Iterable[Node]) -> Iterator[Node]:
            for node in (*(self._behind_switch(value).node for value in values), *controls):
                if node in self._boundary:
                    continue
                if node not in self._members or node.op in (*ENTERS, *EXITS, *NEXT_ITERATIONS):
                    raise Unstructured(node, "is read by something other than a loop variable's Merge")
                yield node

        return regions.ancestors(inner(values, controls), lambda node: inner(node.inputs, node.controls))

    def _behind_switch(self, value: Value) -> Value:
        while value.node in self._switches:
            if not value.index:
                raise Unstructured(value.node, "sends its false side to something other than an Exit")
            value = value.node.inputs[0]
        return value

    def scaffolding(self) -> list[Node]:
        """The nodes that the While itself stands for."""
        own_ops = (*ENTERS, *EXITS, *NEXT_ITERATIONS, "LoopCond")
        return [node for node in self._frame.nodes if node in self._boundary or node.op in own_ops]

    def raise_to_while(self) -> None:
        frame, graph = self._frame, self._test.body
        for switch in self._switches:
            switch.outputs[1].replace_with(switch.inputs[0])
        enters = [*(enter for enter, _ in self._variables.values()), *self._invariants]
        operands = [enter.inputs[0] for enter in enters]
        results = [*(step.inputs[0] for _, step in self._variables.values()), *(n.outputs[0] for n in self._invariants)]
        name = legal_name(frame.name.removesuffix("/while_context") or "while")
        node = graph.add("StatelessWhile", name, self._test.origin, operands)
        node.set_attr("parallel_iterations", enters[0].attr("parallel_iterations") if enters else 1)
        node.add_controls(control for enter in enters for control in enter.controls)
        function = partial(regions.as_function, operands, self._slots)
        test = function(regions.function_name(name, "cond"), self._test_nodes, self._test.outputs, self._test_controls)
        step = function(regions.function_name(name, "body"), self._step_nodes, results, self._step_controls)
        node.adopt([test, step])
        for operand in operands:
            node.add_output(operand.dtype)
        regions.keep_running(frame.nodes, node)
        for old, slot in self._exit_slots.items():
            regions.hand_over(old, [node.outputs[slot]], node)
        for old in frame.nodes:
            if old.is_alive:
                graph.remove(old)
        if frame.parent:
            frame.parent.nodes.append(node)


def _all_users(node: Node) -> list[Iterable[Node]]:
    return [node.control_users, *(value.users for value in node.outputs)]
