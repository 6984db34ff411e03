"""A Keras file of any age as a SavedModel. Keras loads it in a child process, and runs none of its code unasked."""

from __future__ import annotations

import builtins
import importlib
import re
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.frontend.formats import folder_search, in_memory, keras_configs, keras_containers
from tfrewrite.support import progress, scratch
from tfrewrite.support.config import user_functions
from tfrewrite.support.config.import_config import GraphImportConfig
from tfrewrite.support.diagnostics import Error, ModelError, first_line
from tfrewrite.support.isolation import jobs

_HDF5_START = b"\x89HDF\r\n\x1a\n"
_JSON_START = rb'[\xef\xbb\xbf\xff\xfe\0\s]*\{[\0\s]*"'


def suffix_of(path: Path) -> str | None:
    """The suffix by which Keras would know this content, if it is Keras's."""
    if not path.is_file():
        return ".keras" if folder_search.is_unpacked_keras(path) else None
    with path.open("rb") as stream:
        start = stream.read(256)
    if start.startswith(b"PK"):
        try:
            with zipfile.ZipFile(path) as archive:
                return ".keras" if {"config.json", "model.weights.h5"} <= set(archive.namelist()) else None
        except (zipfile.BadZipFile, ValueError, NotImplementedError):
            return None
    if re.match(_JSON_START, start):
        return ".json" if keras_containers.json_config(path) else None
    return ".h5" if start.startswith(_HDF5_START) else None


def export(path: Path, suffix: str, config: GraphImportConfig, folder: str, seconds: float) -> tuple[Path, ...]:
    """Returns the other files that the model was read from."""
    progress.step("loading the Keras model", progress.Stage.READING)
    arguments = path, suffix, folder, config.custom_objects, config.trust_keras_code
    if isinstance(config.custom_objects, Mapping):  # live classes cannot be sent to another process
        return _export(*arguments)
    try:
        return tuple(jobs.call(_export, *arguments, seconds=seconds))
    except jobs.ChildFailed as failure:
        raise ModelError(f"Keras {failure} on '{path}'.") from None


def _export(path: Path, suffix: str, folder: str, custom_objects: Any, is_trusted: bool) -> tuple[Path, ...]:
    config = None
    with scratch.folder() as room:
        try:
            config = (stored := keras_containers.read(path, suffix, Path(room))).config
            if keras_configs.is_keras_1(config, stored.version):
                raise ModelError(
                    f"'{path}' was saved by Keras 1, whose layers today's Keras no longer reads. Load it with "
                    "Keras 2.2 (keras==2.2.5 and tensorflow==1.15, on Python 3.7), and save it again."
                )
            keras = importlib.import_module("tf_keras" if stored.version.startswith("2.") else "keras")
            names = custom_objects if isinstance(custom_objects, Mapping) else _users_names(keras, custom_objects)
            custom = {name: each for name, each in names.items() if callable(each) and not name.startswith("__")}
            own = {name for name, each in vars(keras.layers).items() if custom.get(name, each) is each}
            keras_configs.modernize(config, own)
            _refuse_code(path, config, custom_objects is not None, is_trusted)
            in_memory.export_keras(stored.load(keras, custom_objects=custom, safe_mode=not is_trusted), folder)
            return stored.companions
        except Error:
            raise
        except Exception as error:  # Keras raises every kind
            raise ModelError(f"Keras cannot load '{path}': {_explain(error, config)}") from None


def _users_names(keras: Any, place: str | None) -> dict[str, Any]:
    """In the child process. The user's code was written for the file's Keras, and finds that one under every name."""
    if keras.__name__ == "tf_keras" and place:
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] == "tf_keras" and ".src" not in name:
                sys.modules[name.removeprefix("tf_")] = sys.modules[f"tensorflow.{name.removeprefix('tf_')}"] = module
        tf.keras = keras
    names = user_functions.names_in("custom_objects", place) if place else {}
    # A Lambda's code was saved without its module's globals.
    for name, value in {"tf": tf, "np": np, "keras": keras, "K": keras.backend, **names}.items():
        vars(builtins).setdefault(name, value)
    return names


def _refuse_code(path: Path, config: Any, has_custom_objects: bool, is_trusted: bool) -> None:
    if not is_trusted and (layer := keras_configs.layer_with_code(config, has_custom_objects)):
        raise ModelError(f"'{path}' holds code, in the {layer}. If you trust the file, pass --trust_keras_code.")
    if not has_custom_objects and (name := keras_configs.foreign_object(config)):
        raise ModelError(f"Keras cannot load '{path}': {_lacking(name, config)}")


def _lacking(name: str, config: Any) -> str:
    user = f"its layer '{layer}'" if (layer := keras_configs.layer_that_uses(config, name)) else "it"
    return f"{user} uses the custom object '{name}'. Name the file that defines it with --custom_objects=FILE.py."


def _explain(error: BaseException, config: Any) -> str:
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    if unknown := re.search(r"(?:Could not (?:locate \w+|interpret [\w ]+:)|Unknown [\w ]+:) '?([\w>.]*\w)", text):
        return _lacking(unknown.group(1), config)
    if "marshal" in text or "unknown opcode" in text:
        return "its Lambda was compiled by another version of Python. Save it again with this one."
    return first_line(text.rpartition("Exception encountered: ")[2] or error, 200)
