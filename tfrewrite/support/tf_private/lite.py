"""What the TFLite converter and LiteRT offer under no public name."""

from __future__ import annotations

from typing import Any

import numpy as np
from tensorflow.lite.python import lite


def converter_without_loading(path: str, keys: list[str], tags: set[str]) -> Any:
    """What `from_saved_model` makes after it has revived all Python objects, only to check the keys. None if the
    converter needs them."""
    lite.TFLiteConverterBase._set_original_model_type(lite.conversion_metadata_fb.ModelType.TF_SAVED_MODEL)
    converter = lite.TFLiteSavedModelConverterV2(path, tags, keys)
    return converter if converter.saved_model_dir else None


def skip_repacking(converter: Any) -> None:
    """Leaves out the last steps for a float file, which unpack it twice in Python to share buffers and add metadata."""
    converter._optimize_tflite_model = lambda content, *_, **__: content
    converter.exclude_conversion_metadata = True


def keep_lists(converter: Any) -> None:
    """The converter then reports list ops with all others, where it would stop at the first."""
    converter._experimental_lower_tensor_list_ops = False


def keep_signatures(converter: Any, keys: list[str]) -> None:
    """Of a Keras export with several endpoints, `from_saved_model` keeps only serving_default, whatever it is told."""
    if len(keys) > 1 and getattr(converter, "saved_model_dir", None):
        converter._saved_model_exported_names = keys


def allocate(interpreter: Any, key: str | None, shapes: dict[int, tuple[int, ...]]) -> None:
    """Resizes the inputs of one signature, by index, and prepares it. The public way also runs it."""
    wrapper = interpreter._interpreter
    subgraph = 0 if key is None else wrapper.GetSubgraphIndexFromSignature(key)
    for index, shape in shapes.items():
        wrapper.ResizeInputTensor(index, np.array(shape, np.int32), False, subgraph)
    wrapper.AllocateTensors(subgraph)
