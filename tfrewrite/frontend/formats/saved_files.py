"""The variables and assets of a SavedModel."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.meta_graph_pb2 import AssetFileDef

from tfrewrite.frontend.formats import folder_search, wrong_files
from tfrewrite.ir import traits
from tfrewrite.ir.analysis.variables import OBJECT_GRAPH_KEY
from tfrewrite.ir.model import Model, SavedModel
from tfrewrite.support.diagnostics import ModelError, first_line

_UNSIZED_TYPES = (tf.string, tf.variant)
_STANDARD = ("variables", "assets", "assets.extra", "keras_metadata.pb")
_STALE = (*folder_search.SAVED_MODEL_FILES, "fingerprint.pb", "tfhub_module.pb")


def entries(model: Model) -> list[Path]:
    """What a copy with another graph takes over."""
    found = sorted(model.saved_model.folder.iterdir()) if model.saved_model else []
    return [
        each for each in found if (each.name.lower() not in _STALE if model.owns_folder else each.name in _STANDARD)
    ]


def assets_of(meta_graph: Any) -> list[Any]:
    packed = meta_graph.collection_def.get("saved_model_assets")
    listed = packed.any_list.value if packed else ()
    return [*meta_graph.asset_file_def, *(AssetFileDef.FromString(each.value) for each in listed)]


def validate(saved: SavedModel, shown: Path) -> None:
    """A copy of broken files would be a broken result, and only its first user would find out."""
    for asset in assets_of(saved.meta_graph):
        file = saved.folder / "assets" / asset.filename
        if not file.exists():
            raise ModelError(f"'{shown}' lacks its asset 'assets/{asset.filename}'. Copy the whole folder.")
        if file.is_file() and wrong_files.is_lfs_pointer(file):
            raise ModelError(f"'{shown / 'assets' / asset.filename}' {wrong_files.LFS_POINTER}")
    if _restores_variables(saved):
        _validate_checkpoint(saved.folder / "variables", shown)


def _restores_variables(saved: SavedModel) -> bool:
    meta_graph = saved.meta_graph
    if meta_graph.HasField("object_graph_def"):  # tf.saved_model.load always opens the checkpoint
        return True
    return bool(meta_graph.saver_def.restore_op_name) and any(
        n.op in traits.VARIABLES for n in meta_graph.graph_def.node
    )


def _validate_checkpoint(folder: Path, shown: Path) -> None:
    if not (folder / "variables.index").is_file():
        raise ModelError(
            f"'{shown}' lacks its variables: there is no variables/variables.index. Copy the whole folder."
        )
    for file in sorted(folder.iterdir()):
        if file.is_file() and wrong_files.is_lfs_pointer(file):
            raise ModelError(f"'{shown / 'variables' / file.name}' {wrong_files.LFS_POINTER}")
    try:
        reader = tf.train.load_checkpoint(str(folder / "variables"))
        if reader.has_tensor(OBJECT_GRAPH_KEY):
            reader.get_tensor(OBJECT_GRAPH_KEY)  # checks its length and checksum
        shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
    except (tf.errors.OpError, RuntimeError, ValueError, IndexError, KeyError, TypeError) as error:
        cause = first_line(getattr(error, "message", error), 200)
        raise ModelError(f"The variables of '{shown}' are missing, truncated or damaged: {cause}") from None
    # The values themselves stay on disk: they may not fit in memory.
    needed = sum(math.prod(shapes[name]) * dtype.size for name, dtype in dtypes.items() if dtype not in _UNSIZED_TYPES)
    if (found := sum(file.stat().st_size for file in folder.glob("variables.data-*"))) < needed:
        raise ModelError(
            f"The variables of '{shown}' are missing, truncated or damaged: {found:,} of {needed:,} bytes."
        )
