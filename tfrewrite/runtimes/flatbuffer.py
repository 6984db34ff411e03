"""Reads and writes .tflite files as objects."""

from __future__ import annotations

import copy
import mmap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.tools import flatbuffer_utils

_ALIGNMENT = 16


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


def pack(model: Any) -> bytes:
    aligned = copy.copy(model)
    aligned.buffers = [_AlignedBuffer(each.data) for each in model.buffers]
    return bytes(flatbuffer_utils.convert_object_to_bytearray(aligned))


class _AlignedBuffer(schema.BufferT):
    """The schema asks for 16 bytes, and a microcontroller faults without them. Python's own packer gives 4."""

    def Pack(self, builder: Any) -> int:
        if self.data is not None:
            builder.Prep(_ALIGNMENT, len(self.data))
        return int(super().Pack(builder))


def order_tensors(path: Path, orders: Mapping[str, tuple[Sequence[str], Sequence[str]]]) -> None:
    """Puts each signature's inputs and outputs in the order of these names. Only those few bytes are written."""
    with path.open("r+b") as file:
        model = schema.Model.GetRootAs(mmap.mmap(file.fileno(), 0))
    for signature in (
        schema.SignatureDefT.InitFromObj(model.SignatureDefs(i)) for i in range(model.SignatureDefsLength())
    ):
        subgraph, (inputs, outputs) = model.Subgraphs(signature.subgraphIndex), orders[signature.signatureKey.decode()]
        if signature.inputs:
            _sort(subgraph.InputsAsNumpy(), signature.inputs, inputs)
        if signature.outputs:
            _sort(subgraph.OutputsAsNumpy(), signature.outputs, outputs)


def name_tensors_as_signatures(path: Path) -> None:
    model = read(path)
    for signature in model.signatureDefs or ():
        for entry in reversed([*(signature.inputs or ()), *(signature.outputs or ())]):  # of two names, the first stays
            model.subgraphs[signature.subgraphIndex].tensors[entry.tensorIndex].name = entry.name
    path.write_bytes(pack(model))


def _sort(places: Any, entries: list[Any], names: Sequence[str]) -> None:
    indices = {entry.name.decode(): entry.tensorIndex for entry in entries}
    wanted = [indices[name] for name in names if name in indices]
    if sorted(wanted) == sorted(places):
        places[:] = wanted


def operators(model: Any) -> Iterator[Operator]:
    codes = range(len(model.operatorCodes or ()))
    names = [flatbuffer_utils.opcode_to_name(model, index) or "CUSTOM" for index in codes]
    for subgraph in model.subgraphs:
        yield from (Operator(names[op.opcodeIndex], subgraph, op) for op in subgraph.operators or ())
