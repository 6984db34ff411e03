"""The order in which lists are lowered, which decides what a new buffer may be sized from."""

from __future__ import annotations

import heapq

from tfrewrite.ir.facts import Symbol
from tfrewrite.ir.graph import Body, Node

ALLOCATING_OPS = ("TensorListReserve", "EmptyTensorList")


class Order:
    """Allocations come as late as they can, so that most sizes are known by then."""

    def __init__(self) -> None:
        self._places: dict[Body, dict[Node, int]] = {}

    def of(self, body: Body) -> dict[Node, int]:
        if body not in self._places:
            self._places[body] = {node: place for place, node in enumerate(_allocations_last(body))}
        return self._places[body]

    def is_known_at(self, symbol: Symbol, node: Node) -> bool:
        body = symbol.value.body
        if not node.body.is_within(body):
            return False
        while node.body is not body:
            assert node.body.owner is not None
            node = node.body.owner
        return symbol.value.node is body.entry or self.of(body)[symbol.value.node] < self.of(body)[node]


def _allocations_last(body: Body) -> list[Node]:
    nodes = body.ordered()
    places = {node: place for place, node in enumerate(nodes)}
    waiting = [0] * len(nodes)
    followers: list[list[int]] = [[] for _ in nodes]
    for place, node in enumerate(nodes):
        for other in node.predecessors():
            if places.get(other, place) < place:
                waiting[place] += 1
                followers[places[other]].append(place)
    ready = sorted((node.op in ALLOCATING_OPS, place) for place, node in enumerate(nodes) if not waiting[place])
    order = []
    while ready:
        _, place = heapq.heappop(ready)
        order.append(nodes[place])
        for follower in followers[place]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, (nodes[follower].op in ALLOCATING_OPS, follower))
    return order
