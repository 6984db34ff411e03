"""What kind of op a name stands for. Every layer asks here."""

from __future__ import annotations

import re
from functools import cache

import tensorflow as tf

from tfrewrite.support import tf_private
from tfrewrite.support.words import words

LOOPS = ("While", "StatelessWhile")
IFS = ("If", "StatelessIf")
CASES = ("Case", "StatelessCase")
CALLS = ("StatefulPartitionedCall", "PartitionedCall")

STRUCTURE = ("Placeholder", "PlaceholderWithDefault", "Const", "Identity", "IdentityN", "NoOp", *CALLS)
"""These compute nothing, so every backend takes them."""
PASS_THROUGH = ("Identity", "IdentityN", "StopGradient", "PreventGradient", "Snapshot")
TF1_FORWARDING = ("Enter", "Switch", "Merge", "NextIteration", "Exit")
"""They hand on their first input, into or out of a TF1 loop or cond. Each also has a form that starts with Ref."""

COMPARISONS = ("Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual")
UNARY = words(
    """Abs Acos Acosh Angle Asin Asinh Atan Atanh Cast Ceil ComplexAbs Conj Cos Cosh Elu Erf Erfc Exp Expm1
    FakeQuantWithMinMaxArgs Floor Identity Imag Inv IsFinite IsInf IsNan LeakyRelu Log Log1p LogicalNot Neg OnesLike
    PreventGradient Real Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Snapshot Softplus Softsign
    Sqrt Square StopGradient Tan Tanh ZerosLike"""
)
BROADCASTING = words(
    """Add AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor Complex Div DivNoNan FloorDiv FloorMod LogicalAnd LogicalOr
    Maximum Minimum Mod Mul MulNoNan Pow RealDiv RightShift SelectV2 SquaredDifference Sub TruncateDiv Xdivy Xlog1py
    Xlogy"""
).union(COMPARISONS)
ELEMENTWISE = UNARY | BROADCASTING | {"AddN", "CheckNumerics", "ClipByValue", "FakeQuantWithMinMaxVars"}
"""Each element of the result depends on one element of each operand."""
REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "Any", "All", "ArgMax", "ArgMin")

VARIABLES = ("VarHandleOp", "VariableV2", "Variable")
READ_VARIABLES = frozenset(
    {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape", "VarHandleOp", "VarIsInitializedOp"}
)
READ_ONLY = READ_VARIABLES | {"LookupTableFindV2", "LookupTableSizeV2"}
"""Marked stateful, but dropping one changes nothing else."""

_WRITING_PREFIXES = ("Assign", "ResourceScatter", "ResourceApply", "ResourceSparseApply", "ResourceStridedSliceAssign")
_RANDOM_PREFIXES = ("Random", "StatefulUniform", "StatefulStandardNormal", "StatefulTruncatedNormal")
_FORMAT_ATTRS = words(
    """bad_indices_policy dst_format equation fill_mode interpolation kernel_type noise row_partition_types
    set_operation src_format"""
)
_TEXT_OPS = re.compile(
    r"(As)?String\w*|(Static)?Regex\w+|Unicode\w+|Substr|(Reduce|UnsortedSegment)Join|(De|En)codeBase64"
    r"|Decode(Padded)?Raw|(Ragged|Sparse)Cross\w*|Fingerprint"
)
_OTHER_RANDOM = ("TruncatedNormal", "ParameterizedTruncatedNormal", "Multinomial")


def is_list_op(op: str) -> bool:
    return op.startswith(("TensorList", "EmptyTensorList"))


def is_list_or_array_op(op: str) -> bool:
    """TF1's TensorArrays become lists before they are lowered."""
    return is_list_op(op) or op.startswith("TensorArray")


def is_dialect_op(op: str) -> bool:
    """Such as `stablehlo.sort` or `tfl.add`: no node has that op, but one may hold or become many of them."""
    return "." in op


def is_custom(op: str) -> bool:
    return not is_dialect_op(op) and not tf_private.op_def(op)


def is_random(op: str) -> bool:
    """Whether it draws from a generator that the runtime keeps. The stateless ops do not."""
    return op.startswith(_RANDOM_PREFIXES) or op in _OTHER_RANDOM


def takes_reference(op: str) -> bool:
    op_def = tf_private.op_def(op)
    return op_def is not None and any(arg.is_ref for arg in op_def.input_arg)


def writes_variable(op: str) -> bool:
    """The variable is then the first input."""
    if takes_reference(op):
        return op.removeprefix("Ref") not in ("Identity", "IsVariableInitialized", *TF1_FORWARDING)
    return op.startswith(_WRITING_PREFIXES)


@cache
def is_pure(op: str) -> bool:
    """Whether the op is known to compute its results from its operands alone, so that it may run on constants.

    ReadFile and DebugIdentity are not marked stateful. They can reach outside only by a name, though, so an op that
    takes free text counts only if that text is known to be data.
    """
    op_def = tf_private.op_def(op)
    if op_def is None or op_def.is_stateful or takes_reference(op) or op.startswith("_"):
        return False
    texts = {attr.name for attr in op_def.attr if "string" in attr.type and not attr.allowed_values.list.s}
    takes_text = texts - _FORMAT_ATTRS or any(arg.type == tf.string.as_datatype_enum for arg in op_def.input_arg)
    return not takes_text or bool(_TEXT_OPS.fullmatch(op))
