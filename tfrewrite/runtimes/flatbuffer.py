"""Reads and writes .tflite files as objects."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ai_edge_litert.tools import flatbuffer_utils


class Operator(NamedTuple):
    name: str
    """That of a builtin, such as FULLY_CONNECTED, or CUSTOM."""
    subgraph: Any
    op: Any

    @property
    def output_names(self) -> tuple[str, ...]:
        """The converter names a tensor after the nodes that it was made from."""
        name = self.subgraph.tensors[self.op.outputs[0]].name if self.op.outputs else b""
        return tuple((name or b"").decode(errors="replace").split(";"))


def read(path: Path) -> Any:
    """The weights stay on disk."""
    return flatbuffer_utils.read_model(str(path))


def write(model: Any, path: Path) -> None:
    flatbuffer_utils.write_model(model, str(path))


def operators(model: Any) -> Iterator[Operator]:
    codes = range(len(model.operatorCodes or ()))
    names = [flatbuffer_utils.opcode_to_name(model, index) or "CUSTOM" for index in codes]
    for subgraph in model.subgraphs:
        yield from (Operator(names[op.opcodeIndex], subgraph, op) for op in subgraph.operators or ())
