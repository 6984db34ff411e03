"""Inputs in .npz files: those that the user supplies, and those that showed a mismatch."""

from __future__ import annotations

import os
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.frontend.formats import destinations
from tfrewrite.ir.facts import compatible
from tfrewrite.ir.feed import Feed
from tfrewrite.ir.module import Port, Signature
from tfrewrite.support.diagnostics import UsageError, first_line
from tfrewrite.support.shapes import format_shape

MAX_FILE_BYTES = 2**31


def read_feeds(sources: Iterable[Any], signatures: Mapping[str, Signature]) -> list[Feed]:
    """Each file goes to every signature whose inputs it has."""
    feeds = []
    for number, source in enumerate(sources, 1):
        label, arrays = read_arrays(source, number, "verify_inputs")
        found, faults = [], []
        for key, signature in signatures.items():
            if all(name.removesuffix(":0") in arrays for name in signature.inputs):
                try:
                    values = {n: fit(arrays[n.removesuffix(":0")], n, port) for n, port in signature.inputs.items()}
                    found.append(Feed(key, values, label))
                except ValueError as fault:
                    faults.append(str(fault))
        if not found:
            wanted = " or ".join(dict.fromkeys(", ".join(each.inputs) for each in signatures.values()))
            lacking = f"it holds {', '.join(arrays) or 'no array'}, and the model's inputs are {wanted}"
            raise UsageError(f"--verify_inputs: '{label}': {next(iter(faults), lacking)}.")
        feeds += found
    return feeds


def read_arrays(source: Any, number: int, flag: str) -> tuple[str, dict[str, Any]]:
    """What to call a file or a mapping, and its arrays by input name."""
    if not isinstance(source, str | os.PathLike | Mapping):
        raise UsageError(f"{flag} takes paths and mappings, not {type(source).__name__}.")
    label = f"given input {number}" if isinstance(source, Mapping) else os.fspath(source)
    return label, {str(name).removesuffix(":0"): array for name, array in _arrays(source, flag).items()}


def _arrays(source: Any, flag: str) -> Mapping[str, Any]:
    if isinstance(source, Mapping):
        return source
    try:
        with zipfile.ZipFile(source := os.path.expanduser(source)) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        if size > MAX_FILE_BYTES:
            raise ValueError(f"it unpacks to {size:,} bytes, and the limit is 2 GiB")
        with np.load(source, allow_pickle=False) as file:
            return {name: _plain_array(file, name) for name in file}
    except zipfile.BadZipFile:
        cause = "it is no .npz file, or it is damaged. Write it with numpy.savez(path, input_name=array)"
    except (OSError, ValueError, EOFError, MemoryError, RuntimeError, SyntaxError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
    raise UsageError(f"--{flag}: cannot read '{source}': {cause.rstrip('.')}.")


def _plain_array(file: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(file[name])
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise ValueError(
            f"'{name}' is an array of Python objects. Save numbers, or text as np.array(texts, str)"
        ) from None
    if array.dtype.names:
        raise ValueError(f"'{name}' is a structured array. Save each of its fields as an array of its own")
    return array


def fit(given: Any, name: str, port: Port) -> np.ndarray:
    array = np.asarray(given)
    if not compatible(array.shape, port.shape):
        raise ValueError(
            f"'{name}' has shape {format_shape(array.shape)}, and the model takes {format_shape(port.shape)}"
        )
    if port.dtype == tf.string and array.dtype.kind in "SUO":
        items = [item.encode() if isinstance(item, str) else bytes(item) for item in array.ravel().tolist()]
        return np.array(items, object).reshape(array.shape)
    if port.dtype.is_numpy_compatible and port.dtype != tf.string and array.dtype.kind not in "SUO":
        with np.errstate(all="ignore"):
            cast = array.astype(port.dtype.as_numpy_dtype)
        if port.dtype.is_complex or (array.dtype.kind != "c" and (port.dtype.is_floating or (cast == array).all())):
            return cast
    raise ValueError(f"'{name}' holds {array.dtype} values, and the model takes {port.dtype.name}")


def save_feed(arrays: Mapping[str, np.ndarray], file: Path, reads: Sequence[Path]) -> str:
    """Writes inputs as `read_feeds` reads them, and returns a note that says so or why not."""
    try:  # not numpy.savez, whose own keywords an input may be named after
        with destinations.new_file(file, reads) as staged, zipfile.ZipFile(staged, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                    np.save(stream, _storable(array))
    except UsageError as error:  # the mismatch matters more
        return f"--save_failing_inputs: {error}"
    return f"The inputs that showed the mismatch are in '{file}'."


def _storable(array: np.ndarray) -> np.ndarray:
    """Without pickling, and without the types that NumPy's format lacks."""
    return array.astype({"O": bytes, "V": np.float32}.get(array.dtype.kind, array.dtype))
