"""Writes a model as a GraphDef or a SavedModel."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from google.protobuf import message, text_format
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfrewrite.frontend.formats import destinations, saved_files, saved_model
from tfrewrite.frontend.formats.protos import MAX_PROTO_BYTES
from tfrewrite.frontend.formats.suffixes import Format, format_of
from tfrewrite.ir.graph_writer import copy_except
from tfrewrite.ir.model import Model
from tfrewrite.support.diagnostics import ModelError


def files_of(model: Model) -> list[Path]:
    """The files and folders that the model is read from. Linked variables may lie in another model's folder."""
    entries = saved_files.entries(model)
    inner = (file for entry in entries for file in entry.glob("*"))
    return [*filter(None, [model.path]), *model.companions, *entries, *inner]


def save(model: Model, path: Path, reads: Sequence[Path] = ()) -> None:
    """Writes the format that the path's suffix asks for. A model for a GraphDef must hold no variables."""
    reads = [*files_of(model), *reads]
    if format_of(path) is not Format.GRAPH_DEF:
        with destinations.new_saved_model(path, reads) as staged:
            write_saved_model(model, staged)
        return
    with destinations.new_file(path, reads) as staged:
        (_write_text if path.suffix.lower() == ".pbtxt" else write_graph_def)(model.graph_def, staged)


def _write_text(graph_def: Any, file: Path) -> None:
    _check_size(sum(len(_serialize(node)) for node in graph_def.node))
    with file.open("w", encoding="utf-8", newline="\n") as stream:
        text_format.PrintMessage(graph_def, stream)
    _check_size(file.stat().st_size)


def write_graph_def(graph_def: Any, file: Path) -> None:
    """Node by node, because messages that follow each other merge, and the whole would be one more copy."""
    rest = GraphDef()
    copy_except(graph_def, rest, "node")
    with file.open("wb") as stream:
        for node in graph_def.node:
            data = _serialize(GraphDef(node=[node]))
            _check_size(stream.tell() + len(data))
            stream.write(data)
        stream.write(_serialize(rest))
        _check_size(stream.tell())


def write_saved_model(model: Model, folder: Path, link_files: bool = False) -> None:
    """`link_files` is for a temporary model, which need not own its variables."""
    data = _serialize(model.saved_model.proto if model.saved_model else saved_model.wrap(model))
    folder.mkdir()
    for entry in saved_files.entries(model):
        (os.symlink if link_files and os.name == "posix" else _copy)(entry.resolve(), folder / entry.name)
    (folder / "saved_model.pb").write_bytes(data)


def _copy(source: Path, target: Path) -> None:
    """Contents only: a read-only or linked input must not give a read-only or linked output."""
    if source.is_dir():
        target.mkdir()
        for entry in source.iterdir():
            _copy(entry, target / entry.name)
    else:
        shutil.copyfile(source, target)


def _serialize(proto: Any) -> bytes:
    try:
        data: bytes = proto.SerializeToString(deterministic=True)
    except message.EncodeError:
        raise ModelError("The result is over the 2 GiB, or the 100 levels of nesting, that a proto can have.") from None
    _check_size(len(data))
    return data


def _check_size(size: int) -> None:
    if size > MAX_PROTO_BYTES:
        raise ModelError(f"The result has at least {size:,} bytes, and TensorFlow reads no proto over 2 GiB.")
