"""A model as protos, with the files that belong to it."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tfrewrite.ir.module import Signature


@dataclass
class SavedModel:
    proto: Any
    meta_graph: Any
    """The selected one, inside `proto`."""
    folder: Path
    """Where its variables and assets are."""


@dataclass
class Model:
    graph_def: Any
    signatures: dict[str, Signature] = field(default_factory=dict)
    """The selected ones. A GraphDef has none until it is imported."""
    saved_model: SavedModel | None = None
    path: Path | None = None
    """The user's file or folder, which must never be written."""
    scratch: Any = None
    """Keeps a temporary folder alive for as long as the model needs its files."""
    owns_folder: bool = True
    """False for a SavedModel's proto that lies under another name among unrelated files."""
    companions: tuple[Path, ...] = ()
    """The user's other files that it was read from."""
    is_only_callable: bool = False
    """Whether it has `__call__` in place of a signature."""
    warnings: tuple[str, ...] = ()
    """Choices that were made in reading it."""
