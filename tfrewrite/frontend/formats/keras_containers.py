"""The files in which a Keras model comes. Each gives its config, and a way to load the model once that is edited."""

from __future__ import annotations

import json
import shutil
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from tfrewrite.frontend.formats import archives, tfjs_weights
from tfrewrite.support.config import text_files
from tfrewrite.support.diagnostics import ModelError

_WEIGHT_SUFFIXES = (".h5", ".hdf5")


@dataclass(frozen=True)
class Stored:
    config: Any
    version: str
    """Of the Keras that wrote it. Empty if the file does not say."""
    load: Callable[..., Any]
    """Takes the Keras package, and `custom_objects` and `safe_mode` by keyword."""
    companions: tuple[Path, ...] = ()
    """The other files that it is read from."""


def read(path: Path, suffix: str, scratch: Path) -> Stored:
    if suffix == ".json":
        return _from_json(path, scratch)
    return _from_h5(path, scratch) if suffix == ".h5" else _from_archive(path, scratch)


def json_config(path: Path) -> dict[str, Any] | None:
    """The content of what `to_json` or TensorFlow.js wrote. None for any other file."""
    try:
        content = json.loads(text_files.decode(path.read_bytes()))
    except (ValueError, RecursionError):
        return None
    is_model = isinstance(content, dict) and ("modelTopology" in content or {"class_name", "config"} <= content.keys())
    return content if is_model else None


def _from_archive(path: Path, scratch: Path) -> Stored:
    folder = path
    if path.is_file():
        archives.extract(path, folder := scratch / "unpacked")
    config = json.loads(text_files.decode((folder / "config.json").read_bytes()))
    metadata = (folder / "metadata.json").read_bytes() if (folder / "metadata.json").is_file() else b"{}"

    def load(keras: Any, **settings: Any) -> Any:
        with zipfile.ZipFile(file := scratch / "model.keras", "w", strict_timestamps=False) as archive:
            archive.writestr("config.json", json.dumps(config))
            archive.writestr("metadata.json", metadata)
            archive.write(_with_plain_groups(folder / "model.weights.h5", scratch), "model.weights.h5")
            for asset in filter(Path.is_file, folder.glob("assets/**/*")):
                archive.write(asset, asset.relative_to(folder))
        return keras.models.load_model(str(file), compile=False, **settings)

    return Stored(config, str(json.loads(text_files.decode(metadata)).get("keras_version", "")), load)


def _with_plain_groups(weights: Path, scratch: Path) -> Path:
    """On Windows, Keras 2 joined groups with backslashes, and up to 2.13 it had another name for `layers`."""

    def plain(name: str) -> str:
        return name.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers")

    names: list[str] = []
    with h5py.File(weights, "r") as file:
        file.visit(names.append)
        odd = [name for name in names if plain(name) != name and isinstance(file[name], h5py.Dataset)]
    if not odd and weights.name.endswith(".weights.h5"):
        return weights
    with h5py.File(copy := shutil.copyfile(weights, scratch / "model.weights.h5"), "r+") as file:
        for name in odd:
            file.move(name, plain(name))
    return Path(copy)


def _from_h5(path: Path, scratch: Path) -> Stored:
    with h5py.File(path, "r") as file:
        text, version = (file.attrs.get(name, "") for name in ("model_config", "keras_version"))
    if not text:
        if not (described := _companion(path, [each for each in path.parent.glob("*.json") if json_config(each)])):
            raise ModelError(
                f"'{path}' holds weights and no model. Save the whole model with model.save(), or put what "
                f"model.to_json() gives beside it, as {path.name.partition('.')[0]}.json."
            )
        return _from_json(described, scratch, path)
    config = json.loads(text)

    def load(keras: Any, **settings: Any) -> Any:
        with h5py.File(copy := shutil.copyfile(path, scratch / "model.h5"), "r+") as file:
            file.attrs["model_config"] = json.dumps(config)
        return keras.models.load_model(str(copy), compile=False, **settings)

    return Stored(config, version.decode() if isinstance(version, bytes) else str(version), load)


def _from_json(path: Path, scratch: Path, weights: Path | None = None) -> Stored:
    content = json_config(path) or {}
    if "modelTopology" in content:
        return _from_tfjs(path, content)
    beside = sorted(each for each in path.parent.iterdir() if each.suffix.lower() in _WEIGHT_SUFFIXES)
    if not (weights := weights or _companion(path, beside)):
        several = f"Name one of {', '.join(each.name for each in beside[:8])} in its place."
        raise ModelError(
            f"'{path}' holds a model and no weights. {several if beside else 'Put its .h5 file beside it.'}"
        )

    def load(keras: Any, **settings: Any) -> Any:
        with h5py.File(weights, "r") as file:
            is_legacy = "layer_names" in file.attrs or "model_weights" in file
        model = _built(keras, content, **settings)  # below, Keras tells the two layouts by the file's name
        named = shutil.copyfile(weights, scratch / "model.h5") if is_legacy else _with_plain_groups(weights, scratch)
        model.load_weights(str(named))
        return model

    return Stored(content, str(content.get("keras_version", "")), load, (path, weights))


def _companion(path: Path, candidates: list[Path]) -> Path | None:
    """The only one, or the only one with the same name."""
    alike = [each for each in candidates if each.name.partition(".")[0] == path.name.partition(".")[0]]
    return next((each[0] for each in (candidates, alike) if len(each) == 1), None)


def _from_tfjs(path: Path, content: dict[str, Any]) -> Stored:
    topology, manifest = content["modelTopology"], content.get("weightsManifest", [])
    if "class_name" not in (config := topology.get("model_config", topology)):
        raise ModelError(
            f"'{path}' is a TensorFlow.js graph model, and only layers models are read. "
            "Name the SavedModel that it was made from."
        )
    files = tfjs_weights.files_of(path, manifest)

    def load(keras: Any, **settings: Any) -> Any:
        tfjs_weights.assign(model := _built(keras, config, **settings), path, manifest)
        return model

    is_keras_3 = str(topology.get("keras_version")).startswith("3.")
    return Stored(config, "3." if is_keras_3 else "2.", load, files)


def _built(keras: Any, config: Any, custom_objects: Any, safe_mode: bool) -> Any:
    if keras.__name__ == "tf_keras":
        return keras.models.model_from_json(json.dumps(config), custom_objects)
    return keras.saving.deserialize_keras_object(config, custom_objects, safe_mode=safe_mode)
