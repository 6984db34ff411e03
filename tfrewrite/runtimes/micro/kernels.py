"""The builtins of TFLite Micro, and their types. A test holds this table against the interpreter."""

from __future__ import annotations

from tfrewrite.runtimes.editing.forms import MAX_CONCATENATED
from tfrewrite.runtimes.editing.program import Op

_BY_TYPES = {
    "float32": "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE",
    "float32 int8": """ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE ELU EMBEDDING_LOOKUP GATHER
        GATHER_ND HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD PRELU REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR
        SPACE_TO_BATCH_ND SPACE_TO_DEPTH""",
    "float32 int8 int16": """ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED
        LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN RELU RELU6 RESIZE_NEAREST_NEIGHBOR RSQRT SELECT_V2 SOFTMAX SUM TANH
        TRANSPOSE TRANSPOSE_CONV""",
    "float32 int8 int32": "DIV FILL",
    "float32 int8 int32 int64": "GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE",
    "float32 int8 int32 int64 bool": "EQUAL NOT_EQUAL",
    "float32 int8 int16 int32": """ADD DYNAMIC_UPDATE_SLICE MUL PAD PADV2 QUANTIZE SPLIT SPLIT_V
        SQUARED_DIFFERENCE SUB UNPACK""",
    "float32 int8 int16 int32 int64": "GREATER MAXIMUM MINIMUM PACK",
    "float32 int8 int16 int32 bool": "CAST SLICE STRIDED_SLICE",
    "float32 int8 int16 int32 int64 bool": "BROADCAST_TO CONCATENATION RESHAPE REVERSE_V2 SHAPE SQUEEZE",
    "int8 int16": "DEQUANTIZE",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL",
}
TYPES = {name: frozenset(types.split()) for types, names in _BY_TYPES.items() for name in names.split()}
"""What each takes as its data."""
ANY_TYPE = (
    "WHILE",
    "IF",
    "CALL_ONCE",
    "VAR_HANDLE",
    "READ_VARIABLE",
    "ASSIGN_VARIABLE",
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
)

_DATA_OPERAND = {"SPLIT": 1, "FILL": 1, "SELECT_V2": 1, "SELECT": 1, "EMBEDDING_LOOKUP": 1, "TRANSPOSE_CONV": 2}
_INT32_OPERANDS = {"GATHER": [1], "GATHER_ND": [1], "PAD": [1], "PADV2": [1], "TRANSPOSE": [1]}
_CONSTANT_OPERANDS = {
    **{name: [1] for name in ("BROADCAST_TO", "EXPAND_DIMS", "PAD", "PADV2", "TRANSPOSE", "RESIZE_BILINEAR")},
    **{"RESIZE_NEAREST_NEIGHBOR": [1], "FILL": [0], "SPLIT": [0], "SPLIT_V": [2], "STRIDED_SLICE": [1, 2, 3]},
}


def data_type(op: Op) -> str:
    return str(op.inputs[_DATA_OPERAND.get(op.name, 0)].dtype)


def lack(op: Op) -> str | None:
    """Why Micro cannot run the operator, whatever its sizes."""
    if op.name in ANY_TYPE:
        return None
    if op.name not in TYPES:
        return f"TFLite Micro has no {op.name}"
    dtype, result = data_type(op), op.outputs[0].dtype
    if dtype not in TYPES[op.name] and (op.name, dtype) != ("QUANTIZE", "uint8"):
        return f"TFLite Micro has no {op.name} for {dtype}"
    if op.name in ("CAST", "ARG_MAX", "ARG_MIN") and result not in TYPES["CAST"]:
        return f"TFLite Micro has no {op.name} that gives {result}"
    if op.name == "CONCATENATION" and len(op.inputs) > MAX_CONCATENATED:
        return f"TFLite Micro concatenates at most {MAX_CONCATENATED} tensors"
    if any(op.inputs[place].dtype != "int32" for place in _INT32_OPERANDS.get(op.name, ())):
        return f"TFLite Micro's {op.name} takes int32 indices only"
    if any(op.inputs[place].data is None for place in _CONSTANT_OPERANDS.get(op.name, ())):
        return f"TFLite Micro's {op.name} takes constant sizes and axes only"
    return None
