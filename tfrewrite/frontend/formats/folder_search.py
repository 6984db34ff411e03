"""The models in a folder. Nothing here imports TensorFlow."""

from __future__ import annotations

import os
import re
from pathlib import Path

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_SUFFIXES = (".pb", ".pbtxt", ".keras", ".h5", ".hdf5")
_NO_MODELS = re.compile(r"\.weights\.h5$|label_?map.*\.pbtxt$|^(fingerprint|keras_metadata|config)\.pb(txt)?$|^\.")


def saved_model_file(folder: Path) -> Path | None:
    """In any case of letters, as a copy from Windows may have it."""
    names = {name.lower(): name for name in sorted(os.listdir(folder))}
    return next((folder / names[name] for name in SAVED_MODEL_FILES if name in names), None)


def is_unpacked_keras(folder: Path) -> bool:
    return (folder / "config.json").is_file() and (folder / "model.weights.h5").is_file()


def find_models(root: str) -> list[str]:
    """At any depth, in the order of their paths. Hidden entries are skipped.

    A checkpoint or a model.json counts only where there is nothing else, since it mostly lies beside its export.
    """
    return _find(root, _SUFFIXES) or _find(root, (".meta", "model.json"))


def _find(root: str, suffixes: tuple[str, ...]) -> list[str]:
    found, seen = [], set()
    for folder, folders, files in os.walk(root, followlinks=True, onerror=lambda error: found.append(error.filename)):
        is_new = os.path.realpath(folder) not in seen
        seen.add(os.path.realpath(folder))
        is_model = saved_model_file(Path(folder)) or is_unpacked_keras(Path(folder))
        folders[:] = sorted(name for name in folders if is_new and not is_model and not name.startswith("."))
        if is_new:
            models = (name for name in files if name.lower().endswith(suffixes) and not _NO_MODELS.search(name.lower()))
            found.extend([folder] if is_model else (os.path.join(folder, name) for name in models))
    return sorted(found)


def serving_versions(folder: Path) -> list[Path]:
    """The numbered SavedModels of a TensorFlow Serving folder, oldest first."""
    numbered = (entry for entry in folder.iterdir() if re.fullmatch("[0-9]+", entry.name) and entry.is_dir())
    return sorted(filter(saved_model_file, numbered), key=lambda entry: (int(entry.name), entry.name))
