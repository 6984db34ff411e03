"""The passes that a converted model goes through, in their order. Each edits the program in place."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tfrewrite.lite import cleanup, forms, kernels
from tfrewrite.lite.program import Program
from tfrewrite.support.capabilities import Capabilities


@dataclass(frozen=True)
class Goal:
    """What the finished file must be."""

    can: Capabilities
    order: Mapping[str, tuple[Sequence[str], Sequence[str]]] = field(default_factory=dict)
    """The names of each signature's inputs and outputs, as their tensors are to stand."""
    renames_tensors: bool = False
    """Whether those tensors take these names, as tflite_convert's do for a GraphDef."""
    is_small: bool = False
    """Whether it is for a device on which each byte counts."""


Pass = Callable[[Program, Goal], object]


def simplify(program: Program, goal: Goal | None = None) -> None:
    """Gives each loop its own graphs and constants, as the quantizer and a table of kernels need them."""
    cleanup.unshare_graphs(program)
    cleanup.sink_constants(program)
    cleanup.sign_fake_quantization(program)


def replace_lacking_ops(program: Program, goal: Goal) -> None:
    if goal.can.ops is not None:
        simplify(program)
        forms.narrow_arg_reductions(program)
    if goal.can.ops is not None or goal.can.runtime:
        # A reshape to or from many axes is part of a form with fewer, and goes when its neighbours have one too.
        forms.replace_lacking(program, lambda op: op.name != "RESHAPE" and kernels.lack(op, goal.can))
        cleanup.fold_reshapes(program)


def arrange_interface(program: Program, goal: Goal) -> None:
    """Apps find a tensor by its place or by its name. The converter keeps neither."""
    for interface in program.interfaces:
        graph = program.graphs[interface.graph]
        for names, places, tensors in zip(
            goal.order.get(interface.key, ()), (interface.inputs, interface.outputs), (graph.inputs, graph.outputs)
        ):
            named = {name: tensors[places[name]] for name in names if name in places}
            if len(named) == len(tensors):
                tensors[:] = named.values()
                places.update({name: place for place, name in enumerate(named)})
        for places, tensors in ((interface.outputs, graph.outputs), (interface.inputs, graph.inputs)):
            for name in reversed(places) if goal.renames_tensors else ():  # of two names, the first stays
                tensors[places[name]].name = name


def shorten_names(program: Program, goal: Goal) -> None:
    if goal.is_small:
        cleanup.shorten_names(program)


def lower(program: Program, goal: Goal, target_passes: Iterable[Pass] = ()) -> Program:
    for each in (*target_passes, replace_lacking_ops, arrange_interface, shorten_names):
        each(program, goal)
    return program
