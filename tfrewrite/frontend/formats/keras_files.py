"""A .keras or .h5 file as a SavedModel. Keras loads it in safe mode, in a child process."""

from __future__ import annotations

import importlib
import json
import re
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from tfrewrite.frontend.formats import folder_search, in_memory
from tfrewrite.support import progress, scratch
from tfrewrite.support.diagnostics import ModelError, first_line
from tfrewrite.support.isolation import jobs

_HDF5_START = b"\x89HDF\r\n\x1a\n"
_IN_PYTHON = "If you trust it, load it in Python and pass the model to tfrewrite.to_tflite or tfrewrite.rewrite."
_NEEDS_ITS_CODE = ("Lambda", "TFSMLayer", "TorchModuleWrapper")


def suffix_of(path: Path) -> str | None:
    """The suffix by which Keras would know this content, if it is Keras's."""
    if not path.is_file():
        return "" if folder_search.is_unpacked_keras(path) else None
    with path.open("rb") as stream:
        start = stream.read(len(_HDF5_START))
    if start.startswith(b"PK"):
        try:
            with zipfile.ZipFile(path) as archive:
                return ".keras" if {"config.json", "metadata.json"} <= set(archive.namelist()) else None
        except (zipfile.BadZipFile, ValueError, NotImplementedError):
            return None
    return ".h5" if start == _HDF5_START else None


def export(path: Path, suffix: str, seconds: float) -> tempfile.TemporaryDirectory[str]:
    progress.step("loading the Keras model", progress.Stage.READING)
    folder = scratch.folder()
    try:
        jobs.call(_export, path, suffix, folder.name, seconds=seconds)
    except BaseException as error:
        folder.cleanup()
        if isinstance(error, jobs.ChildFailed):
            raise ModelError(f"Keras {error} on '{path}'.") from None
        raise
    return folder


def _export(path: Path, suffix: str, folder: str) -> None:
    named = path
    if suffix and (path.suffix != suffix or path.name.endswith(".weights.h5")):  # Keras goes by the name
        named = Path(shutil.copyfile(path, Path(tempfile.mkdtemp(), f"model{suffix}")))
    try:
        is_old = _inspect(path, suffix).startswith(("1.", "2."))
        keras = importlib.import_module("tf_keras" if is_old else "keras")
        in_memory.export_keras(keras.models.load_model(str(named), compile=False, safe_mode=True), folder)
    except ModelError:
        raise
    except Exception as error:  # Keras raises every kind
        raise ModelError(f"Keras cannot load '{path}': {_explain(error)}") from None


def _inspect(path: Path, suffix: str) -> str:
    """The Keras version that wrote the file."""
    if suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            config, metadata = (json.loads(archive.read(name)) for name in ("config.json", "metadata.json"))
    elif suffix == ".h5":
        import h5py

        with h5py.File(path, "r") as file:
            if "model_config" not in file.attrs:
                raise ModelError(f"'{path}' holds weights and no model. Save the whole model with model.save().")
            config, metadata = json.loads(file.attrs["model_config"]), dict(file.attrs)
    else:
        config, metadata = json.loads((path / "config.json").read_bytes()), {}
    _refuse_code(path, config)
    version = metadata.get("keras_version", "")
    return version.decode() if isinstance(version, bytes) else str(version)


def _refuse_code(path: Path, config: Any) -> None:
    """Safe mode does not cover .h5 files in every release of Keras."""
    pending = [config]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            if (kind := item.get("class_name")) in (*_NEEDS_ITS_CODE, "__lambda__"):
                raise ModelError(f"'{path}' holds code (a {kind} layer), which safe mode does not run. {_IN_PYTHON}")
            pending += item.values()
        elif isinstance(item, list):
            pending += item


def _explain(error: BaseException) -> str:
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    if unknown := re.search(r"(?:Could not locate \w+|Unknown \w+:) '(.+?)'", text):
        return f"it uses the custom object '{unknown.group(1)}'. {_IN_PYTHON}"
    return first_line(text.rpartition("Exception encountered: ")[2] or error, 200)
