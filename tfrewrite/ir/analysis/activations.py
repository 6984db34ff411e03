"""Which float values are a network's inner activations, of which less is feared than of inputs and results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from tfrewrite.ir import calls
from tfrewrite.ir.graph import Node, Value
from tfrewrite.ir.module import Module

_PRODUCTS = ("MatMul", "BatchMatMul", "Einsum", "Conv2D", "Conv3D", "DepthwiseConv2d", "RFFT")

_Edges = dict[Value, list[Value]]


def is_product(node: Node) -> bool:
    """A matrix product, a convolution or a Fourier transform."""
    return node.op.startswith(_PRODUCTS)


def is_float(value: Value) -> bool:
    return value.dtype is not None and bool(value.dtype.is_floating or value.dtype.is_complex)


class Activations:
    """An activation is computed from one product and is read by another, as the gates of a recurrent cell are.

    Floats are followed through calls, loops and branches, and not through integers.
    """

    def __init__(self, module: Module) -> None:
        self._nodes = list(module.walk())
        self.sources: _Edges = defaultdict(list)
        """For each float, those that it is made of."""
        self.targets: _Edges = defaultdict(list)
        for node in self._nodes:
            for source, target in _edges(node):
                self.sources[target].append(source)
                self.targets[source].append(target)

    def includes(self, value: Value) -> bool:
        return value in self._after_product and self.feeds_network(value)

    def feeds_network(self, value: Value) -> bool:
        """Whether a product reads what comes of the value, and nothing tests that for NaN or infinity."""
        return value in self._before_product and value not in self._tested

    @property
    def is_network(self) -> bool:
        """Whether any product reads what comes of another. A linear model has no activations."""
        return bool(self._deep)

    def is_deep(self, value: Value) -> bool:
        """Whether two products have come before it, and no input reaches it without one."""
        return value in self._deep and value not in self._raw

    def depends_on_float_input(self, value: Value) -> bool:
        return value in self._after_input

    @cached_property
    def _products(self) -> list[Node]:
        return list(filter(is_product, self._nodes))

    @cached_property
    def _after_product(self) -> set[Value]:
        return reached((node.outputs[0] for node in self._products), self.targets)

    @cached_property
    def _before_product(self) -> set[Value]:
        return reached((value for node in self._products for value in node.inputs), self.sources)

    @cached_property
    def _deep(self) -> set[Value]:
        later = (node for node in self._products if not self._after_product.isdisjoint(node.inputs))
        return reached((node.outputs[0] for node in later), self.targets)

    @cached_property
    def _tested(self) -> set[Value]:
        return reached((node.inputs[0] for node in self._nodes if _tests_for_nan(node)), self.sources)

    @cached_property
    def _after_input(self) -> set[Value]:
        return reached((node.outputs[0] for node in self._nodes if node.op == "Placeholder"), self.targets)

    @cached_property
    def _raw(self) -> set[Value]:
        made = (n for n in self._nodes if n.op == "Placeholder" or (n.op == "Cast" and n.inputs[0].dtype.is_integer))
        return reached((node.outputs[0] for node in made), self.targets, lambda value: is_product(value.node))


def reached(starts: Iterable[Value], edges: _Edges, stops_at: Callable[[Value], bool] = lambda _: False) -> set[Value]:
    """The starts and what the edges lead to, without the values at which it stops."""
    found = set(starts)
    pending = list(found)
    while pending:
        fresh = [each for each in edges.get(pending.pop(), ()) if each not in found and not stops_at(each)]
        found.update(fresh)
        pending += fresh
    return found


def _edges(node: Node) -> Iterator[tuple[Value, Value]]:
    pairs = calls.flows(node) if node.bodies else ((each, output) for each in node.inputs for output in node.outputs)
    return (pair for pair in pairs if is_float(pair[0]) and is_float(pair[1]))


def _tests_for_nan(node: Node) -> bool:
    if node.op == "IsFinite":  # not the one with which `tf.reduce_logsumexp` picks its shift
        readers = (user for select in node.outputs[0].users for value in select.outputs for user in value.users)
        return node.inputs[0].node.op != "Max" or not any(user.op == "StopGradient" for user in readers)
    return node.op in ("IsNan", "IsInf") or (node.op == "NotEqual" and node.inputs[0] is node.inputs[1])
