"""A SavedModel that has `__call__` and no signature, as TensorFlow Hub's have."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrewrite.support.diagnostics import ModelError, first_line
from tfrewrite.support.shapes import format_shape


def is_callable(meta_graph: Any) -> bool:
    return any(
        child.local_name == "__call__" for root in meta_graph.object_graph_def.nodes[:1] for child in root.children
    )


def export(source: Path, wanted: str | None, folder: str) -> None:
    """Saves it again, with a form of `__call__` as its signature. Runs in a child process."""
    try:
        model = tf.saved_model.load(str(source))
        forms = _forms_for_inference(model.__call__.concrete_functions)
        if len(forms) != 1 and wanted not in forms:
            listed = "; ".join(f"{key} takes {_described(each)}" for key, each in forms.items())
            choice = f"Choose a form of its __call__ with --saved_model_signature_key: {listed}"
            raise ModelError(f"The SavedModel has no signature. {choice if forms else 'Its __call__ only trains'}.")
        key, form = (wanted, forms[wanted]) if wanted in forms else ("serving_default", *forms.values())
        tf.saved_model.save(model, folder, signatures={key: _signature(form)})
    except ModelError:
        raise
    except Exception as error:  # loading raises every kind
        raise ModelError(f"TensorFlow cannot give the SavedModel's __call__ a signature: {first_line(error)}") from None


def _forms_for_inference(functions: list[Any]) -> dict[str, Any]:
    """Forms that differ only in names are one."""
    forms: dict[str, Any] = {}
    for each in functions:
        if not _is_training(each) and all(isinstance(spec, tf.TensorSpec) for spec in _specs(each)):
            forms.setdefault(_described(each, names=False), each)
    return {f"call_{number}": each for number, each in enumerate(forms.values())}


def _is_training(function: Any) -> bool:
    args, keywords = function.structured_input_signature
    return {**dict(zip(function.function_type.parameters, args)), **keywords}.get("training") is True


def _specs(function: Any) -> list[Any]:
    return [each for each in tf.nest.flatten(function.structured_input_signature) if isinstance(each, tf.TypeSpec)]


def _described(function: Any, names: bool = True) -> str:
    def entry(each: Any) -> str:
        if not isinstance(each, tf.TensorSpec):
            return repr(each)
        shape = format_shape(None if each.shape.rank is None else tuple(each.shape))
        return f"{each.name} " * names + f"{each.dtype.name}{shape}"

    return ", ".join(map(entry, tf.nest.flatten(function.structured_input_signature)))


def _signature(form: Any) -> Any:
    def call(*tensors: Any) -> Any:
        fed, structure = iter(tensors), form.structured_input_signature
        args, keywords = tf.nest.map_structure(lambda x: next(fed) if isinstance(x, tf.TensorSpec) else x, structure)
        result = form(*args, **keywords)
        is_flat = isinstance(result, dict) and all(map(tf.is_tensor, result.values()))
        return result if is_flat else [each for each in tf.nest.flatten(result) if each is not None]

    return tf.function(call, input_signature=_specs(form), autograph=False)
