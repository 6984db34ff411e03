"""Which TF1 loop each node runs in."""

from __future__ import annotations

from dataclasses import dataclass, field

from tfrewrite.ir.graph import Body, Node
from tfrewrite.passes.legacy.regions import ENTERS, EXITS, Unstructured


@dataclass(eq=False)
class Frame:
    name: str
    parent: Frame | None
    depth: int
    nodes: list[Node] = field(default_factory=list)
    """With its own Enter and Exit nodes, and without the nodes of the frames inside it."""
    flaw: Unstructured | None = None


def find_frames(body: Body) -> list[Frame]:
    """Each frame comes before the one around it."""
    frames: dict[tuple[Frame | None, str], Frame] = {}
    delivers_to: dict[Node, Frame | None] = {body.entry: None}
    for node in body.ordered():
        sources = dict.fromkeys(delivers_to[other] for other in node.predecessors() if other in delivers_to)
        frame = max(sources, key=lambda each: each.depth if each else 0, default=None)
        if len(sources) > 1:
            for each in filter(None, sources):
                each.flaw = Unstructured(node, "has inputs from different frames")
        if node.op in ENTERS:
            name = node.attr("frame_name", "")
            frame = frames.setdefault((frame, name), Frame(name, frame, frame.depth + 1 if frame else 1))
        if frame:
            frame.nodes.append(node)
        delivers_to[node] = frame.parent if frame and node.op in EXITS else frame
    return list(reversed(frames.values()))


def values_in_frames(body: Body) -> set[Node]:
    """The nodes whose outputs exist once per iteration, so that they can be neither fed nor fetched."""
    if not any(node.op in ENTERS for node in body.nodes.values()):
        return set()
    return {node for frame in find_frames(body) for node in frame.nodes if frame.parent or node.op not in EXITS}
