"""Recognises a model by its content, and reads it."""

from __future__ import annotations

import contextlib
import glob
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef

from tfrewrite.frontend.formats import (
    archives,
    callable_models,
    checkpoints,
    folder_search,
    in_memory,
    keras_files,
    model_writer,
    protos,
    saved_files,
    saved_model,
    wrong_files,
)
from tfrewrite.ir.model import Model
from tfrewrite.support import scratch
from tfrewrite.support.config.import_config import GraphImportConfig
from tfrewrite.support.config.options import Options
from tfrewrite.support.diagnostics import Error, ModelError, UsageError
from tfrewrite.support.isolation import jobs


def load(source: Any, config: GraphImportConfig, seconds: float = Options.time_limit) -> Model:
    """`source` is a path, a GraphDef, a ConcreteFunction or a Keras model. It is never changed."""
    if isinstance(source, str | os.PathLike):
        if not os.fspath(source) or "\0" in os.fsdecode(source):
            raise UsageError(f"{os.fspath(source)!r} is no path of a model.")
        try:
            with scratch.reporting_lack_of_room():
                return _load_path(Path(os.path.expanduser(source)), config, seconds)
        except OSError as error:
            raise ModelError(f"Cannot read '{error.filename or source}': {error.strerror or error}.") from error
    if isinstance(source, GraphDef):
        return Model(source)
    if isinstance(source, tf.types.experimental.ConcreteFunction) or in_memory.is_keras_model(source):
        return _load_exported(lambda folder: in_memory.export(source, folder), None, config)
    raise UsageError(
        f"A model is a path, a GraphDef, a ConcreteFunction or a Keras model, not {type(source).__name__}."
    )


def with_call_as_signature(model: Model, config: GraphImportConfig, seconds: float) -> Model:
    """TensorFlow loads the model for this, and so runs its initializers."""
    assert model.saved_model
    arguments = model.saved_model.folder, config.saved_model_signature_key
    try:
        made = _load_exported(
            lambda folder: jobs.call(callable_models.export, *arguments, folder, seconds=seconds), model.path, config
        )
    except jobs.ChildFailed as failure:
        raise ModelError(f"TensorFlow {failure} while it loaded '{model.path}'.") from None
    return replace(made, warnings=model.warnings, companions=tuple(model_writer.files_of(model)))


def _load_path(path: Path, config: GraphImportConfig, seconds: float) -> Model:
    if not path.exists() and Path(f"{path}.meta").is_file():
        return _load_file(Path(f"{path}.meta"), config)
    if not path.exists() and Path(f"{path}.index").is_file():
        raise ModelError(f"'{path}' {wrong_files.CHECKPOINT}")
    if suffix := keras_files.suffix_of(path):
        return _load_exported(lambda folder: keras_files.export(path, suffix, config, folder, seconds), path, config)
    if archives.is_archive(path):
        return _load_archive(path, config, seconds)
    if not path.is_dir():
        return _load_file(path, config)
    if file := folder_search.saved_model_file(path):
        return _load_file(file, config)
    versions = folder_search.serving_versions(path)
    if not versions:
        raise ModelError(f"'{path}' {_describe_folder(path)}")
    model = _load_path(versions[-1], config, seconds)
    if len(versions) > 1:
        names = ", ".join(version.name for version in versions)
        model.warnings += (f"'{path}' holds the versions {names}. The newest is used; name another's folder for it.",)
    return model


def _load_archive(path: Path, config: GraphImportConfig, seconds: float) -> Model:
    with _standing_in_for(path) as folder:
        inside, warning = archives.unpack(path, Path(folder.name))
        if archives.is_archive(inside) and keras_files.suffix_of(inside) is None:
            raise ModelError(f"'{path}' holds another archive. Unpack it, and name the model in it.")
        model = _load_path(inside, config, seconds)
    model.path, model.scratch = path.absolute(), (folder, model.scratch)
    model.warnings += (warning,) if warning else ()
    return model


def _describe_folder(folder: Path) -> str:
    if models := folder_search.find_models(str(folder)):
        listed = ", ".join(models[:8]) + (f" and {len(models) - 8} more" if len(models) > 8 else "")
        return f"is a folder with no saved_model.pb in it. Name one of the models that it holds: {listed}"
    if any(entry.name == "checkpoint" or entry.suffix in (".index", ".meta") for entry in folder.iterdir()):
        return wrong_files.CHECKPOINT
    return "is a folder with no saved_model.pb in it, and no other model."


def _load_file(file: Path, config: GraphImportConfig) -> Model:
    proto = protos.parse(file)
    if isinstance(proto, GraphDef):
        if config.saved_model_tag_set or config.saved_model_signature_key:
            raise UsageError(f"'{file}' is a GraphDef, which has no tags or signatures to select.")
        return Model(proto, path=file.absolute())
    if isinstance(proto, MetaGraphDef):
        return _load_exported(lambda folder: checkpoints.export(proto, file, config, Path(folder)), file, config)
    model = saved_model.select(proto, file.parent.absolute(), config)
    saved = model.saved_model
    assert saved is not None
    if file.name.lower() not in folder_search.SAVED_MODEL_FILES:
        model.owns_folder, model.path = False, file.absolute()
    if glob.has_magic(str(saved.folder)):  # TensorFlow takes a checkpoint's path for a pattern
        model.scratch = scratch.folder()
        Path(model.scratch.name, "model").symlink_to(saved.folder, target_is_directory=True)
        saved.folder = Path(model.scratch.name, "model")
    saved_files.validate(saved, file.parent)
    return model


def _load_exported(export: Callable[[str], Any], path: Path | None, config: GraphImportConfig) -> Model:
    """`export` writes a SavedModel into the folder that it gets. It may return the other files that it has read."""
    with _standing_in_for(path) as folder:
        companions = export(folder.name)
        model = _load_file(Path(folder.name, "saved_model.pb"), config)
    model.companions = tuple(each.absolute() for each in companions or ())
    model.path, model.scratch = path and path.absolute(), (folder, model.scratch)
    return model


@contextlib.contextmanager
def _standing_in_for(path: Path | None) -> Iterator[TemporaryDirectory[str]]:
    """A temporary folder that outlives the block unless that fails. Errors name `path` in its place."""
    folder = scratch.folder()
    try:
        yield folder
    except BaseException as error:
        folder.cleanup()
        if isinstance(error, Error) and path:
            error.args = (str(error).replace(folder.name, str(path)),)
        raise
