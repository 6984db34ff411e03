"""The version of each operator, and the first TFLite that runs it. The numbers are those of TensorFlow's converter."""

from __future__ import annotations

import re
from collections.abc import Callable

from tfrewrite.lite.program import Op, Program

Version = tuple[int, int]

OLDEST = (1, 15)
"""Nothing is told apart below this release."""

# For each release of TFLite 2, the operators that came with it, as NAME or NAME:version.
_ADDED = {
    0: "FULLY_CONNECTED:5",
    1: """DEPTH_TO_SPACE FULLY_CONNECTED:6 NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 RELU:2 SCATTER_ND
        STRIDED_SLICE:3""",
    2: """DENSIFY DEPTHWISE_CONV_2D:4 DEQUANTIZE:4 RESIZE_BILINEAR:3 REVERSE_V2:2 SEGMENT_SUM SELECT_V2 STRIDED_SLICE:4
        SVDF:3 TILE:2 TRANSPOSE_CONV:2 UNPACK:3""",
    3: """AVERAGE_POOL_2D:3 BATCH_MATMUL BATCH_TO_SPACE_ND:3 CONCATENATION:3 CONV_2D:4 DEPTHWISE_CONV_2D:5 DIV:2 EQUAL:3
        FILL:2 FULLY_CONNECTED:7 GATHER_ND:2 LEAKY_RELU:2 LOGISTIC:3 LSTM:4 MAXIMUM:3 MAX_POOL_2D:3 MINIMUM:3
        MIRROR_PAD:2 MUL:4 NOT_EQUAL:3 PACK:3 RESIZE_NEAREST_NEIGHBOR:3 RNN:3 SOFTMAX:3 SPACE_TO_BATCH_ND:3 SPLIT:4
        SPLIT_V:2 SUB:3 SVDF:4 TANH:3 TRANSPOSE:4 TRANSPOSE_CONV:3 UNIDIRECTIONAL_SEQUENCE_LSTM:3 UNPACK:4""",
    4: """ABS:2 ADD:3 BATCH_MATMUL:3 CONV_2D:5 CUMSUM GATHER:4 MEAN:3 PAD:3 PADV2:3 RESIZE_NEAREST_NEIGHBOR:4 SLICE:4
        SUB:4 TRANSPOSE:5""",
    5: """ABS:3 BATCH_MATMUL:4 BROADCAST_TO CALL_ONCE COMPLEX_ABS CONV_3D DEPTH_TO_SPACE:2 FILL:3 GATHER:5 GATHER_ND:3
        HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE IMAG REAL REDUCE_MAX:3 REDUCE_MIN:3 RELU:3 RELU6:3
        RESIZE_BILINEAR:4 REVERSE_V2:3 RFFT2D RSQRT:2 SLICE:5 SQUARED_DIFFERENCE:2 SQUEEZE:2 STRIDED_SLICE:5""",
    6: """ABS:4 ADD:4 ASSIGN_VARIABLE BROADCAST_ARGS CONV_3D_TRANSPOSE MUL:5 PAD:4 PADV2:4 READ_VARIABLE REDUCE_ALL
        REDUCE_PROD:2 STRIDED_SLICE:6 VAR_HANDLE""",
    7: "CAST:2 DEQUANTIZE:5 QUANTIZE:3",
    8: "BUCKETIZE CAST:3 MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM TILE:3 WHERE:2",
    9: "ARG_MAX:3 ARG_MIN:3 CAST:4 CONV_2D:6 DYNAMIC_UPDATE_SLICE GELU",
    10: "ATAN2 RELU_0_TO_1 UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM",
    11: "CONV_2D:7 DEPTHWISE_CONV_2D:7 FULLY_CONNECTED:10 MUL:6 SIGN UNSORTED_SEGMENT_MIN",
    12: """ABS:5 BATCH_TO_SPACE_ND:4 CAST:5 EXP:2 FILL:4 MIRROR_PAD:3 SELECT:3 SELECT_V2:2 SIGN:2 SPACE_TO_BATCH_ND:4
        TRANSPOSE:6 UNIDIRECTIONAL_SEQUENCE_LSTM:4""",
    13: """ADD:5 BITCAST BITWISE_XOR EQUAL:4 FLOOR_DIV:3 FLOOR_MOD:2 GATHER:6 GATHER_ND:4 GREATER_EQUAL:3 LESS:3 MUL:7
        PACK:4 RIGHT_SHIFT TOPK_V2:3 TRANSPOSE_CONV:4""",
    14: "CONCATENATION:4 RANGE:2 SLICE:6 STRIDED_SLICE:7",
    15: """CAST:6 CONV_2D:8 DILATE FULLY_CONNECTED:11 GATHER:7 LOG:2 REDUCE_WINDOW RSQRT:3 STABLEHLO_RNG_BIT_GENERATOR
        STABLEHLO_SCATTER TRANSPOSE:7 TRANSPOSE_CONV:5""",
    16: """GATHER_ND:5 STABLEHLO_ADD STABLEHLO_GATHER STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_MULTIPLY
        STABLEHLO_PAD STABLEHLO_REDUCE_WINDOW""",
    17: """CAST:7 DYNAMIC_UPDATE_SLICE:2 FULLY_CONNECTED:12 STABLEHLO_AND STABLEHLO_CASE STABLEHLO_CBRT
        STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT""",
    18: "DEQUANTIZE:6 EMBEDDING_LOOKUP:4 FULLY_CONNECTED:13",
    19: "DYNAMIC_UPDATE_SLICE:3",
    20: "DYNAMIC_UPDATE_SLICE:4 PAD:5 PADV2:5",
    21: """CAST:8 CONCATENATION:5 DEQUANTIZE:7 DYNAMIC_UPDATE_SLICE:5 EMBEDDING_LOOKUP:5 EQUAL:5 FULLY_CONNECTED:14
        NOT_EQUAL:4 QUANTIZE:4 SLICE:7 SQRT:2""",
    22: "DEQUANTIZE:8 DYNAMIC_UPDATE_SLICE:6 TRANSPOSE:8 UNPACK:5",
    23: "ADD:6 MUL:8",
}

# The version that each type of the data needs. The operand that holds the data is in DATA_OPERAND.
_BY_TYPE = {
    "ABS": "int8:2 uint8:2 int16:3 int32:5",
    "ADD": "int8:2 int16:3 int64:4 float16:6",
    "ARG_MAX ARG_MIN": "int8:2 bool:3",
    """AVERAGE_POOL_2D BATCH_MATMUL GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD REDUCE_MAX REDUCE_MIN RELU6
    RSQRT SOFTMAX TANH""": "int8:2 int16:3",
    "BATCH_TO_SPACE_ND MAXIMUM MINIMUM RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SPACE_TO_BATCH_ND": "int8:2 int16:4",
    "BROADCAST_TO": "int8:3 int16:3",
    "CAST": "uint32:2 int8:3 uint16:4 float16:5 float64:5 int4:6 bfloat16:7",
    "CONCATENATION PACK": "int8:2 int16:3 uint32:4",
    "CONV_2D": "int8:3 int16:4",
    "DEPTHWISE_CONV_2D": "int8:3 int16:5",
    """DEPTH_TO_SPACE GELU GREATER L2_NORMALIZATION LESS_EQUAL LOG_SOFTMAX SPACE_TO_DEPTH SPLIT_V SQUARED_DIFFERENCE
    SUM TRANSPOSE_CONV""": "int8:2",
    "DEQUANTIZE": "int8:2 int16:3 float16:3 int4:6",
    "DYNAMIC_UPDATE_SLICE": "float16:3 int16:4 int4:5 bfloat16:6",
    "EMBEDDING_LOOKUP": "int4:4",
    "EQUAL": "int8:2 string:3 int16:5",
    "EXP LOG REDUCE_PROD SQRT": "int8:2 int16:2",
    "FILL": "bool:2 string:2 int8:3 int16:3 float16:4",
    "FLOOR_DIV": "float32:2 int8:3 int16:3",
    "FLOOR_MOD": "int8:2 int16:2",
    "FULLY_CONNECTED": "int8:4 int16:7",
    "GATHER": "int8:2 bool:3 int16:4 int4:7",
    "GATHER_ND": "string:2 int16:3 bool:5",
    "LEAKY_RELU": "int16:2",
    "MUL": "int8:2 int16:4 int64:5 complex64:6 uint32:7 float16:8",
    "NOT_EQUAL": "int8:2 string:3 int16:4",
    "PAD PADV2": "int8:2 int16:3 bool:5",
    "RELU": "int8:2 uint8:2 int16:3",
    "REVERSE_V2": "bool:2 int8:3",
    "SLICE": "int8:2 string:3 int16:4 uint32:6 int4:7",
    "SPLIT": "int8:2 int32:3 int16:4",
    "STRIDED_SLICE": "int8:2 int16:2 bool:3 string:5 uint32:7",
    "SUB": "int8:2 int64:4 int16:5",
    "TILE": "string:2 int8:3",
    "TOPK_V2": "int8:2 int16:3",
    "TRANSPOSE": "int8:2 bool:3 int16:5 int4:7 bfloat16:8",
    "UNPACK": "int8:2 uint8:2 bool:3 int16:4 float16:5 bfloat16:5",
}
DATA_OPERAND = {"SPLIT": 1, "FILL": 1, "SELECT_V2": 1, "SELECT": 1, "EMBEDDING_LOOKUP": 1, "TRANSPOSE_CONV": 2}


def _pairs(text: str) -> list[tuple[str, int]]:
    return [(name, int(number or 1)) for name, number in re.findall(r"(\w+):?(\d*)", text)]


def _rank(op: Op) -> int:
    return len(op.inputs[0].shape)


def _rescales_upwards(op: Op) -> bool:
    a, b, result = (each.grid for each in op.tensors)
    return bool(a and b and result and a.scale * b.scale >= result.scale)


# The versions that options and further operands need.
_BY_USE: dict[str, Callable[[Op], dict[int, object]]] = {
    "BROADCAST_TO": lambda op: {2: True},
    "CAST": lambda op: {_TYPES["CAST"].get(op.outputs[0].dtype, 1): True},
    "CONV_2D": lambda op: {5: op.inputs[0].dtype == "float32" and op.inputs[1].dtype == "int8"},
    "DEPTHWISE_CONV_2D": lambda op: {6: op.inputs[0].dtype == "float32" and op.inputs[1].dtype == "int8"},
    "DEQUANTIZE": lambda op: {5: op.inputs[0].quantization and not op.inputs[0].grid},
    "DYNAMIC_UPDATE_SLICE": lambda op: {2: op.inputs[2].dtype == "int64"},
    "FULLY_CONNECTED": lambda op: {
        5: op.options.keepNumDims,
        6: len(op.inputs) == 2,
        9: op.inputs[0].dtype == "float32" and op.inputs[1].dtype != "float32",
        10: op.inputs[1].dtype == "int4",
        12: op.inputs[0].dtype == "float32" and op.inputs[1].quantization and not op.inputs[1].grid,
    },
    "GATHER": lambda op: {5: op.options.batchDims, 6: op.inputs[1].dtype == "int16"},
    "EMBEDDING_LOOKUP": lambda op: {4: op.inputs[1].quantization and not op.inputs[1].grid},
    "MUL": lambda op: {3: _rescales_upwards(op)},
    "PAD": lambda op: {4: _rank(op) > 4},
    "PADV2": lambda op: {4: _rank(op) > 4},
    "QUANTIZE": lambda op: {2: op.outputs[0].dtype == "int16"},
    "SLICE": lambda op: {5: _rank(op) > 4},
    "TRANSPOSE": lambda op: {4: _rank(op) > 4, 6: _rank(op) > 5, 8: _rank(op) > 6},
}
_DERIVED_IN_FULL = ("BROADCAST_TO", "CAST", "DYNAMIC_UPDATE_SLICE", "GATHER", "PAD", "PADV2", "SLICE", "TRANSPOSE")
"""The converter gives all ops of one kind the highest version of any. For these, each op's own is known here."""

_TYPES: dict[str, dict[str, int]] = {
    name: dict(_pairs(text)) for names, text in _BY_TYPE.items() for name in names.split()
}
_RELEASES: dict[str, dict[int, Version]] = {}
for _minor, _text in _ADDED.items():
    for _name, _number in _pairs(_text):
        _RELEASES.setdefault(_name, {})[_number] = (2, _minor)


def version_of(op: Op) -> int:
    """What its types and options need, and at least what the converter found for the op that it was made from."""
    if len(op.inputs) <= DATA_OPERAND.get(op.name, 0) or op.name == "CUSTOM":
        return op.version
    by_type = _TYPES.get(op.name, {}).get(op.inputs[DATA_OPERAND.get(op.name, 0)].dtype, 1)
    by_use = (number for number, applies in _BY_USE.get(op.name, lambda _: {})(op).items() if applies)
    return max(by_type, 1 if op.name in _DERIVED_IN_FULL else op.version, *by_use)


def first_runtime(op: Op) -> Version:
    if op.name == "QUANTIZE" and (op.inputs[0].dtype, op.outputs[0].dtype) == ("int8", "int16"):
        return 2, 21  # measured: the kernel gained this without a new version
    if any(each.block_scales for each in op.tensors):
        return 2, 21
    version = version_of(op)
    return max((release for number, release in _RELEASES.get(op.name, {}).items() if number <= version), default=OLDEST)


def min_runtime(program: Program) -> Version:
    return max(map(first_runtime, program.ops()), default=OLDEST)


def newer_than(runtime: Version) -> frozenset[str]:
    """The builtins that this release lacks altogether."""
    return frozenset(name for name, releases in _RELEASES.items() if releases.get(1, OLDEST) > runtime)


def as_text(version: Version) -> str:
    return "{}.{}".format(*version)
