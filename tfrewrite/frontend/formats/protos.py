"""The bytes of a file as a GraphDef, SavedModel or MetaGraph proto, binary or text."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from google.protobuf import message, text_format
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfrewrite.frontend.formats import wrong_files
from tfrewrite.support.config import text_files
from tfrewrite.support.diagnostics import ModelError, first_line

MAX_PROTO_BYTES = 2**31 - 1


def parse(file: Path) -> Any:
    data = _read(file)
    for kind in (SavedModel, GraphDef, MetaGraphDef):
        if (proto := _parse_binary(kind, data)) is not None:
            return proto
    if description := wrong_files.describe(file, data):
        raise ModelError(f"'{file}' {description}")
    try:
        text = text_files.decode(data)
    except UnicodeError:
        text = "\0"
    if re.search("[\0-\x08\x0e-\x19]", text):
        raise ModelError(
            f"'{file}' is no GraphDef, SavedModel or Keras model, or it is truncated or damaged ({len(data):,} bytes)."
        )
    return _parse_text(file, text)


def _parse_binary(kind: Any, data: bytes) -> Any:
    """A wrong guess holds all the bytes as unknown fields, so it must be gone before the next is made."""
    try:
        proto = kind.FromString(data)
    except message.DecodeError:
        return None
    return proto if _holds_a_graph(proto) else None


def _read(file: Path) -> bytes:
    size = file.stat().st_size
    if size <= MAX_PROTO_BYTES:
        if file.is_char_device():
            raise ModelError(f"'{file}' is a device, not a model.")
        data = file.read_bytes()
        if (size := len(data)) <= MAX_PROTO_BYTES:
            return data
    raise ModelError(
        f"'{file}' has {size:,} bytes, and TensorFlow reads no proto over 2 GiB. "
        "Keep the weights in the variables of a SavedModel."
    )


def _parse_text(file: Path, text: str) -> Any:
    first = re.search(r"^[ \t]*(\w+)", text, re.MULTILINE)
    field = first.group(1) if first else ""
    proto = next((kind for kind in (SavedModel, MetaGraphDef) if field in kind.DESCRIPTOR.fields_by_name), GraphDef)()
    try:
        text_format.Parse(text, proto)
        proto = type(proto).FromString(proto.SerializeToString())  # only the binary form has a limit on nesting
    except (RecursionError, message.DecodeError, message.EncodeError):
        raise ModelError(f"'{file}' nests its messages more than 100 deep, which is the limit of a proto.") from None
    except (text_format.ParseError, ValueError) as error:
        cause = re.sub(r"^(\d+):(\d+) : ", r"line \1, column \2: ", first_line(error, 240))
        raise ModelError(f"'{file}' is no valid text {type(proto).__name__}: {cause}") from None
    if not any(graph.node for graph in _graphs(proto)):
        raise ModelError(f"'{file}' holds no graph.")
    return proto


def _graphs(proto: Any) -> list[Any]:
    return [getattr(each, "graph_def", each) for each in getattr(proto, "meta_graphs", [proto])]


def _holds_a_graph(proto: Any) -> bool:
    """Other bytes often parse too, as unknown fields."""
    return any(node.op and node.name for graph in _graphs(proto) for node in graph.node)
