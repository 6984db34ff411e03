"""A Keras model's config: what it holds that must not run, and what today's Keras no longer reads."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

_FOR_TRAINING = ("_initializer", "_regularizer", "_constraint")
_CODE = ("__lambda__", "TFSMLayer", "TorchModuleWrapper")
_KERAS_PACKAGES = ("keras", "tf_keras", "keras_hub", "keras_nlp", "keras_cv", "tensorflow", "builtins")
_CUDNN: dict[str, tuple[str, dict[str, Any]]] = {
    "CuDNNLSTM": ("LSTM", {"activation": "tanh", "recurrent_activation": "sigmoid"}),
    "CuDNNGRU": ("GRU", {"activation": "tanh", "recurrent_activation": "sigmoid", "reset_after": True}),
}
"""Keras's loader brings their weights into the plain layer's layout."""


def objects_in(config: Any, owner: str = "") -> Iterator[tuple[dict[str, Any], dict[str, Any], str]]:
    """Each serialized object, its settings, and the name of the layer that it is or belongs to."""
    if isinstance(config, dict) and "class_name" in config:
        settings = found if isinstance(found := config.get("config"), dict) else {}
        yield config, settings, (owner := str(settings.get("name") or owner))
    for each in list(config.values()) if isinstance(config, dict) else config if isinstance(config, list) else ():
        yield from objects_in(each, owner)


def is_keras_1(config: Any, version: str) -> bool:
    """Its first releases wrote no version."""
    return version.startswith(("0.", "1.")) or (
        not version and any("init" in each for _, each, _ in objects_in(config))
    )


def modernize(config: Any, own_layers: Collection[str]) -> None:
    """Edits in place. Only `own_layers`, which are Keras's, lose their initializers: they save every weight."""
    for entry, settings, _ in objects_in(config):
        entry.pop("compile_config", None)
        if entry["class_name"] in _CUDNN:
            entry["class_name"], fixed = _CUDNN[entry["class_name"]]
            settings.update(fixed)
        if entry["class_name"] == "OrthogonalInitializer":
            entry["class_name"] = "Orthogonal"
        if entry["class_name"] in ("GRU", "GRUCell"):
            settings.setdefault("reset_after", False)  # the default has changed since such a file was written
        for key, value in settings.items():
            if key.endswith("activation") and isinstance(value, dict) and value.get("module") == "builtins":
                settings[key] = value["config"]  # Keras 2.13 and later write this into an .h5 file, and cannot read it
        if entry["class_name"] in own_layers:
            for key in [key for key in settings if key.endswith(_FOR_TRAINING)]:
                del settings[key]


def layer_with_code(config: Any, has_custom_objects: bool) -> str | None:
    """Safe mode does not cover every format in every release of Keras. A Lambda may only name a user's function."""
    for entry, settings, owner in objects_in(config):
        is_lambda = entry["class_name"] == "Lambda" and (not has_custom_objects or "lambda" in _kinds(settings))
        if is_lambda or entry["class_name"] in _CODE:
            return f"{entry['class_name'].replace('__lambda__', 'Lambda')} layer '{owner}'"
    return None


def _kinds(settings: dict[str, Any]) -> list[Any]:
    return [value for key, value in settings.items() if key.endswith("_type")]


def foreign_object(config: Any) -> str | None:
    """One for which Keras would import a module that the file names."""
    for entry, _, _ in objects_in(config):
        if str(entry.get("module") or "keras").partition(".")[0] not in _KERAS_PACKAGES:
            return str(entry.get("config") if entry["class_name"] == "function" else entry["class_name"])
    return None


def layer_that_uses(config: Any, name: str) -> str | None:
    def names(entry: dict[str, Any], settings: dict[str, Any]) -> list[Any]:
        return [entry["class_name"], entry.get("registered_name"), entry.get("config"), *settings.values()]

    return next((owner for entry, settings, owner in objects_in(config) if name in names(entry, settings)), None)
