"""Tells what a file is when it is not what was hoped for, and what to do with it."""

from __future__ import annotations

import re
import zipfile
from pathlib import Path
from typing import Any

from google.protobuf import empty_pb2, message, unknown_fields

CHECKPOINT = (
    "is a TensorFlow checkpoint, which holds weights and no graph. Name its .meta file if it has one. "
    "Otherwise restore it in the code that made it, and export a SavedModel."
)
LFS_POINTER = "is a Git LFS pointer, not the file itself. Run 'git lfs pull'."
_ARCHIVE = "is an archive or a compressed file, and no .zip or .tar.gz. Unpack it, and name the model in it."
_LFS_START = b"version https://git-lfs"
_TABLE_END = bytes.fromhex("57fb808b247547db")
_BY_START = {
    re.escape(_LFS_START): LFS_POINTER,
    rb"/annex/objects/": "is a git-annex pointer, not the file itself. Run 'git annex get'.",
    rb"....TFL3": "is a TFLite model, which is converted already. Name the model that it was made from.",
    rb"\x1f\x8b|BZh[1-9]|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|Rar!|.{257}ustar[\0 ]": _ARCHIVE,
    rb"\x93NUMPY": "is a NumPy array, not a model.",
    rb"\x80[\x02-\x05]": "is a Python pickle, not a TensorFlow model.",
    rb"(?i:\s*<(!doctype|html|\?xml))": "is a web page or XML, not a model. Did a download fail?",
    rb'\s*\{\s*"': "is JSON, and no whole config of a Keras or TensorFlow.js model.",
    rb"model_checkpoint_path:": CHECKPOINT,
}


def is_lfs_pointer(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(_LFS_START)) == _LFS_START


def describe(file: Path, data: bytes) -> str | None:
    """Continues a sentence that starts with the file's name."""
    if not data.strip():
        return "is empty."
    for pattern, description in _BY_START.items():
        if re.match(pattern, data[:1024], re.DOTALL):
            return description
    if data.startswith(b"PK"):
        return _ARCHIVE if zipfile.is_zipfile(file) else "is a zip or .keras file that is truncated or damaged."
    if data.endswith(_TABLE_END) or re.search(r"\.data-\d+-of-\d+$", file.name):
        return CHECKPOINT
    try:
        if {(2, 0), (3, 0)} <= (fields := _fields(data)) and max(fields)[0] < 10:
            return "is a SavedModel's fingerprint. Name the folder that it lies in."
        if {(1, 0), (7, 2)} <= fields:  # an ONNX ModelProto has a number as field 1 and its graph as field 7
            return "is an ONNX model. tfrewrite reads TensorFlow models only."
    except message.DecodeError:
        pass
    return None


def _fields(data: bytes) -> set[tuple[int, int]]:
    """The number and wire type of each field of any proto."""
    fields: Any = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data))
    return {(field.field_number, field.wire_type) for field in fields}
