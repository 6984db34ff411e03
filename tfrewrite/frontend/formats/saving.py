"""Writes a model, and never over anything but an earlier model."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import message, text_format
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfrewrite.frontend.formats import replacing, saved_files, saved_model, searching, staging
from tfrewrite.frontend.formats.parsing import MAX_PROTO_BYTES
from tfrewrite.frontend.formats.suffixes import is_graph_def_path, is_tflite_path
from tfrewrite.ir.model import Model
from tfrewrite.ir.writing import copy_except
from tfrewrite.support.diagnostics import ModelError, UsageError


def check_destination(path: Path, source: Model | Path, is_file: bool = False) -> None:
    with _writing(path):
        target = Path(os.path.realpath(path))
        for used in _inputs(source):
            real = Path(os.path.realpath(used))
            if _is_within(target, real) or _is_within(real, target):
                raise UsageError(f"The output '{path}' would overwrite the input '{used}'. Choose another path.")
        if is_file or is_graph_def_path(path) or is_tflite_path(path):
            if target.exists() and not target.is_file():
                raise UsageError(f"The output '{path}' is a {'folder' if target.is_dir() else 'special file'}.")
        elif target.is_dir():
            was_killed = any(
                target.glob(f"{staging.PREFIX}*/new")
            )  # between the old model's going and the new's coming
            if any(target.iterdir()) and not searching.saved_model_file(target) and not was_killed:
                raise UsageError(f"The output '{path}' is a folder that holds other files, so it is not replaced.")
        elif target.exists():
            raise UsageError(f"The output '{path}' is a file, and a SavedModel is a folder.")
        parent = next(parent for parent in (*target.parents, target) if parent.exists())
        if not parent.is_dir() or not os.access(parent, os.W_OK):
            raise UsageError(f"Cannot write '{path}': '{parent}' is no folder that can be written to.")


def _inputs(source: Model | Path) -> list[Path]:
    """Linked variables may lie in another model's folder."""
    if isinstance(source, Path):
        return [source]
    entries = saved_files.entries(source)
    return [*filter(None, [source.path]), *entries, *(file for entry in entries for file in entry.glob("*"))]


def _is_within(path: Path, other: Path) -> bool:
    """By identity, since a file system may ignore case and a folder may be mounted twice."""
    return other.exists() and any(each.exists() and each.samefile(other) for each in (path, *path.parents))


def save(model: Model, path: Path) -> None:
    """For a GraphDef's path, the model must hold no variables."""
    with _staged(path, model) as staged:
        if path.suffix.lower() == ".pbtxt":
            _check_size(sum(len(_serialize(node)) for node in model.graph_def.node))
            with staged.open("w", encoding="utf-8", newline="\n") as stream:
                text_format.PrintMessage(model.graph_def, stream)
            _check_size(staged.stat().st_size)
        elif is_graph_def_path(path):
            write_graph_def(model.graph_def, staged)
        else:
            write_saved_model(model, staged)


def save_file(file: Path, path: Path, source: Model) -> None:
    with _staged(path, source, is_file=True) as staged:
        shutil.copyfile(file, staged)


@contextlib.contextmanager
def _staged(path: Path, source: Model, is_file: bool = False) -> Iterator[Path]:
    """Yields where to write the file or folder that becomes `path` if the block ends well."""
    check_destination(path, source, is_file)
    target = Path(os.path.realpath(path))
    is_folder = target.is_dir()
    with _writing(path), staging.workspace(target if is_folder else target.parent) as scratch:
        new = scratch / "new"
        yield new
        staging.flush(new)
        staging.move_all(replacing.plan_moves(new, target, scratch) if is_folder else [(new, target)])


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


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    if "\0" in str(path):
        raise UsageError(f"{str(path)!r} is no path.")
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot write '{path}': {error.strerror or error}.") from error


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
