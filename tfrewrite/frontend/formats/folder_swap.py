"""Puts a SavedModel in the place of an older one, in a folder that may hold the user's own files too."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Iterator
from pathlib import Path

from tfrewrite.frontend.formats import folder_search, protos, saved_files
from tfrewrite.support.diagnostics import ModelError, UsageError

_DESCRIPTIONS = (*folder_search.SAVED_MODEL_FILES, "fingerprint.pb", "keras_metadata.pb")
_FOLDERS = ("variables", "assets", "assets.extra", "debug")


def plan_moves(new: Path, folder: Path, discarded: Path) -> list[tuple[Path, Path]]:
    """The old graph goes first and the new one comes last, so that the folder never loads as a mix of the two."""
    old = list(parts_of_model(folder))
    moves = [(path, discarded / str(number)) for number, path in enumerate(old)]
    for entry in sorted(new.iterdir(), key=lambda entry: entry.name in folder_search.SAVED_MODEL_FILES):
        place = folder / entry.name
        if entry.name in _FOLDERS:
            moves += _merge(entry, place, set(old), set(parts_of_model(new)))
        elif place in old or not os.path.lexists(place):  # the input's README must not replace the output's
            moves.append((entry, place))
    return moves


def parts_of_model(folder: Path) -> Iterator[Path]:
    """The files in the folder that belong to its SavedModel."""
    names = {name.lower(): name for name in sorted(os.listdir(folder))}
    yield from (folder / names[name] for name in _DESCRIPTIONS if name in names)
    files = {
        "variables": [*(folder / "variables").glob("variables.data-*"), folder / "variables/variables.index"],
        "assets": [folder / "assets" / name for name in _asset_names(folder)],
        "assets.extra": [],
        "debug": [folder / "debug/saved_model_debug_info.pb"],
    }
    for name, paths in files.items():
        if not (folder / name).is_symlink():
            yield from (path for path in paths if path.is_file() or path.is_symlink())
        elif paths:  # the files behind a link may be another model's too
            yield folder / name


def _asset_names(folder: Path) -> list[str]:
    """A model that cannot be read claims no asset."""
    file = folder_search.saved_model_file(folder)
    try:
        meta_graphs = getattr(protos.parse(file), "meta_graphs", ()) if file else ()
    except ModelError:
        return []
    names = {asset.filename for each in meta_graphs for asset in saved_files.assets_of(each)}
    return sorted(name for name in names if Path(name).name == name)


def _merge(new: Path, place: Path, old: set[Path], needed: set[Path]) -> Iterator[tuple[Path, Path]]:
    if place in old or not os.path.lexists(place):
        yield new, place
    elif new.is_dir() and place.is_dir():
        for entry in sorted(new.iterdir()):
            yield from _merge(entry, place / entry.name, old, needed)
    elif any(path.is_relative_to(new) for path in needed) and not filecmp.cmp(new, place, shallow=False):
        raise UsageError(f"The model needs the name '{place}', which a file has that is no part of the old model.")
