"""The flags as keywords of the Python functions, for editors and type checkers. The dataclasses parse them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypedDict

_Path = str | os.PathLike[str]
_Inputs = _Path | Mapping[str, Any] | Iterable[_Path | Mapping[str, Any]]
_Type = Literal["float32", "int8", "uint8", "int16"]


class ImportKeywords(TypedDict, total=False):
    input_arrays: str
    input_data_types: str
    input_shapes: str
    constant_inputs: str
    output_arrays: str
    control_output_arrays: str
    prune_unused_nodes: bool
    upgrade_legacy: bool
    restrict_functionalization_to_tpu_nodes: bool
    convert_legacy_fed_inputs: bool
    graph_as_function: bool
    graph_func_name: str
    enable_shape_inference: bool
    saved_model_tag_set: str
    saved_model_signature_key: str
    example_features: bool
    custom_objects: _Path | Mapping[str, Any]
    trust_keras_code: bool


class Keywords(ImportKeywords, total=False):
    enable_dynamic_update_slice: bool
    default_to_single_batch: bool
    allow_tensorlist_pass_through: bool
    keep_lstm_fusion: bool
    optimize_loops: bool
    narrow_float64: bool
    text_as_bytes: bool
    repair_ops: bool
    replacements: str | Mapping[str, Callable[..., Any]]
    quantize: Literal["float16", "dynamic_range", "int4", "int8", "int16x8"]
    keep_float: str | re.Pattern[str]
    dump_ir: _Path
    unroll: bool
    stream_frames: int
    calibration_inputs: _Inputs
    inference_input_type: _Type
    inference_output_type: _Type
    c_array: _Path
    target: Literal["tflite", "gpu", "web", "micro", "flex", "xla", "stablehlo", "lists"]
    supported_ops_file: _Path
    min_runtime: str
    benchmark: bool
    allow_ops: str | Iterable[str]
    time_limit: float
    verify: bool
    verify_inputs: _Inputs
    verify_file: _Path
    generate_inputs: bool
    save_failing_inputs: _Path
    rtol: float
    atol: float
    allow_unsafe_ops: bool
    allow_custom_ops: bool
    inference_type: _Type
    mean_values: str | float | Iterable[float]
    std_dev_values: str | float | Iterable[float]
    default_ranges_min: float
    default_ranges_max: float
