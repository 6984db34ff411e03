"""Keras models and concrete functions become a SavedModel in a temporary folder, so that their state survives."""

from __future__ import annotations

import contextlib
import gc
import io
from typing import Any

import tensorflow as tf

from tfrewrite.support.diagnostics import ModelError, first_line


def is_keras_model(source: Any) -> bool:
    return any(kind.__name__ == "Model" and "keras" in kind.__module__ for kind in type(source).__mro__)


def export_keras(model: Any, folder: str) -> None:
    """Exports what `predict` runs. Keras's own export leaves `training` open, and augmentation layers default to it."""
    calls, settings = [], {}

    def predict(*inputs: Any) -> Any:
        calls.append(inputs)
        return model.predict_step(inputs) if len(inputs) == 1 else model(*inputs, training=False)

    # A shallow copy, so that Keras finds the inputs' names and the variables and the user's model stays as it is.
    exported = object.__new__(type(model))
    vars(exported).update(vars(model), __call__=predict)
    is_keras_3 = not any(kind.__module__.startswith("tf_keras") for kind in type(model).__mro__)
    if is_keras_3 and _is_stateful(model) and (inputs := getattr(model, "inputs", None)):
        # Keras 3 exports with an unknown batch, which a layer's own state does not fit.
        structure = model.input if len(inputs) > 1 else inputs[0]
        specs = tf.nest.map_structure(lambda each: tf.TensorSpec(each.shape, each.dtype, each.name), structure)
        settings["input_signature"] = [specs]
    with contextlib.redirect_stdout(io.StringIO()):  # Keras prints its endpoints
        exported.export(folder, **settings)
    if not calls:
        raise ModelError("This release of Keras does not export what `predict` runs. Export a SavedModel yourself.")


def _is_stateful(layer: Any) -> bool:
    return bool(getattr(layer, "stateful", False)) or any(map(_is_stateful, getattr(layer, "layers", ())))


def _tables_of(function: Any) -> list[Any]:
    """A function holds only a table's handle, from which no reference leads back to the table."""
    handles = {id(each) for each in function.captured_inputs if each.dtype == tf.resource}
    if len(handles) <= len(function.variables):
        return []
    resources = (e for e in gc.get_objects() if issubclass(type(e), tf.saved_model.experimental.TrackableResource))
    return [each for each in resources if not handles.isdisjoint(map(id, vars(each).values()))]


def export(source: Any, folder: str) -> None:
    try:
        if is_keras_model(source):
            export_keras(source, folder)
        else:
            root = tf.Module()
            root.captured = [*source.variables, *_tables_of(source)]
            tf.saved_model.save(root, folder, signatures=source)
    except Exception as error:  # the user's own layers run here, and may raise anything
        raise ModelError(f"The model cannot be saved as a SavedModel: {first_line(error)}") from error
