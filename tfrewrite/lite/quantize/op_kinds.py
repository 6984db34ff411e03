"""How each builtin treats the scales of its operands, and which integer kernels LiteRT has."""

from __future__ import annotations

from tfrewrite.lite.program import Grid, Op, Tensor
from tfrewrite.support.words import words

MOVING = words(
    """RESHAPE SQUEEZE EXPAND_DIMS TRANSPOSE REVERSE_V2 SLICE STRIDED_SLICE GATHER GATHER_ND EMBEDDING_LOOKUP SPLIT
    SPLIT_V UNPACK PAD MIRROR_PAD TILE BROADCAST_TO FILL SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND SPACE_TO_DEPTH
    DEPTH_TO_SPACE RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR MAX_POOL_2D AVERAGE_POOL_2D REDUCE_MAX REDUCE_MIN"""
)
"""The result has the scale of the one float operand."""
JOINING = words("CONCATENATION PACK PADV2 SELECT_V2 MAXIMUM MINIMUM DYNAMIC_UPDATE_SLICE")
"""All float operands have the scale of the result."""
RESCALING = words(
    """ADD SUB MUL BATCH_MATMUL MEAN SUM RELU RELU6 LEAKY_RELU PRELU HARD_SWISH ELU ABS RSQRT LOGISTIC TANH SOFTMAX
    LOG_SOFTMAX L2_NORMALIZATION"""
)
READING = frozenset({"SHAPE", "ARG_MAX", "ARG_MIN"})
"""The result is no float, and any scale gives the same."""
WEIGHTED = {
    "FULLY_CONNECTED": (0, 1, 2, 0),
    "CONV_2D": (0, 1, 2, 0),
    "DEPTHWISE_CONV_2D": (0, 1, 2, 3),
    "TRANSPOSE_CONV": (2, 1, 3, 0),
}
"""The places of the data, the weights and the bias, and the weights' axis of output channels."""

_UNIT, _SIGNED, _FINE = Grid("int8", 2**-8, -128), Grid("int8", 2**-7), Grid("int16", 2**-15)
FIXED = {
    **{("LOGISTIC", "int8"): _UNIT, ("SOFTMAX", "int8"): _UNIT, ("LOG_SOFTMAX", "int8"): Grid("int8", 2**-4, 127)},
    **{("TANH", "int8"): _SIGNED, ("L2_NORMALIZATION", "int8"): _SIGNED},
    **{("LOGISTIC", "int16"): _FINE, ("TANH", "int16"): _FINE, ("SOFTMAX", "int16"): _FINE},
}
"""The results that the kernels give on one grid only."""

_INT8_ONLY = words(
    """ADD_N ARG_MAX ARG_MIN DEPTH_TO_SPACE DIV ELU EMBEDDING_LOOKUP HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX PRELU
    SPACE_TO_DEPTH"""
)


def floats(tensors: list[Tensor]) -> list[Tensor]:
    return [each for each in tensors if each and each.dtype == "float32"]


def lacks_int16(op: Op) -> bool:
    """Whether no runtime has the op for 16-bit activations."""
    return op.name in _INT8_ONLY and any(each.quantization and each.dtype == "int16" for each in op.tensors)
