"""Operands and attributes with which each op is tried. Ops that only types or ranks could stop come first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

HUGE = 2**32 + 1
"""An index that is 1 if it wraps to int32. A smaller type gets its own largest number."""


class Data(NamedTuple):
    """An operand that is fed at run time, with numbers that suit its type."""

    shape: tuple[int, ...]
    is_positive: bool = False


class Fed(NamedTuple):
    """An operand that is fed at run time, with these numbers. Any other number or list is a constant."""

    values: Any


class Probe(NamedTuple):
    operands: tuple[Any, ...]
    attrs: dict[str, Any]


TYPED: dict[str, list[Probe]] = defaultdict(list)
"""Tried with every type. All probes of an op must pass."""
RANKED: dict[str, list[Callable[[tuple[int, ...]], Probe]]] = defaultdict(list)
"""Tried with every rank too."""
PLAIN: dict[str, list[Probe]] = defaultdict(list)
"""Tried with their usual types only."""


def data(*shape: int) -> Data:
    return Data(shape)


def positive(*shape: int) -> Data:
    return Data(shape, True)


def weights(*shape: int) -> Any:
    return np.random.default_rng(0).normal(size=shape)


def probe(*operands: Any, **attrs: Any) -> Probe:
    return Probe(operands, attrs)


def add(table: dict[str, list[Any]], ops: str, *entries: Any) -> None:
    for op in ops.split():
        table[op] += entries


def ranked(ops: str, *makers: Callable[[tuple[int, ...]], Probe]) -> None:
    add(RANKED, ops, *makers)
    add(TYPED, ops, *(make((2, 3)) for make in makers))


def _alternating(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The most intricate broadcast that TensorFlow's kernels take."""
    return tuple(1 if axis in (1, 3) else size for axis, size in enumerate(shape))


ranked(
    "Abs Neg Sign Square Relu Relu6 LeakyRelu Elu Selu Softsign Softplus Sigmoid Tanh Exp Expm1 Sin Cos Floor Ceil "
    "Round Rint IsNan IsFinite Softmax LogSoftmax ZerosLike OnesLike Shape Size Where LogicalNot L2Loss",
    lambda s: probe(Data(s)),
)
ranked("Sqrt Rsqrt Log Log1p Reciprocal Inv", lambda s: probe(Data(s, True)))
ranked(
    "Add AddV2 Sub Mul Maximum Minimum SquaredDifference Equal NotEqual Less LessEqual Greater GreaterEqual "
    "LogicalAnd LogicalOr BitwiseXor MulNoNan",
    lambda s: probe(Data(s), Data(s)),
    lambda s: probe(Data(s), Data(_alternating(s))),
)
ranked(
    "Div RealDiv TruncateDiv FloorDiv FloorMod DivNoNan RightShift",
    lambda s: probe(Data(s), Data(s, True)),
    lambda s: probe(Data(s), Data(_alternating(s), True)),
)
ranked("Pow", lambda s: probe(Data(s, True), Data(s, True)), lambda s: probe(Data(s, True), Data(s[1:], True)))
ranked("Select", lambda s: probe(Data(s), Data(s), Data(s)), lambda s: probe(Data(s[:1]), Data(s), Data(s)))
ranked("SelectV2", lambda s: probe(Data(s), Data(s), Data(s)), lambda s: probe(Data(_alternating(s)), Data(s), data()))
ranked("Sum Prod Max Min Mean All Any", lambda s: probe(Data(s), list(range(1, len(s), 2))))
ranked("ArgMax ArgMin Cumsum ExpandDims", lambda s: probe(Data(s), 1))
ranked("ReverseV2", lambda s: probe(Data(s), [1]))
ranked("Transpose", lambda s: probe(Data(s), list(range(len(s)))[::-1]))
ranked("Reshape", lambda s: probe(Data(s), [2, -1]))
ranked("Tile", lambda s: probe(Data(s), [2] * len(s)))
ranked("BroadcastTo", lambda s: probe(Data(_alternating(s)), list(s)))
ranked("Fill", lambda s: probe(list(s), data()))
ranked("Slice", lambda s: probe(Data(s), [1] * len(s), [-1] * len(s)))
ranked("StridedSlice", lambda s: probe(Data(s), [1] * len(s), [HUGE] * len(s), [2] * len(s)))
ranked("Pad", lambda s: probe(Data(s), [[1, 0]] * len(s)))
ranked("PadV2", lambda s: probe(Data(s), [[1, 0]] * len(s), data()))
ranked("MirrorPad", lambda s: probe(Data(s), [[1, 0]] * len(s), mode="REFLECT"))
ranked("ConcatV2", lambda s: probe([Data(s), Data(s)], 1))
ranked("Pack AddN", lambda s: probe([Data(s), Data(s)]))
ranked("Unpack", lambda s: probe(Data(s), num=s[1], axis=1))
ranked("Split", lambda s: probe(1, Data(s), num_split=s[1]))
ranked("SplitV", lambda s: probe(Data(s), [1, s[1] - 1], 1, num_split=2))
ranked("GatherV2", lambda s: probe(Data(s), Fed([1, 0]), 1))
ranked("Gather", lambda s: probe(Data(s), Fed([1, 0])))
ranked("GatherNd", lambda s: probe(Data(s), Fed([[1, 0]])))
ranked("TopKV2", lambda s: probe(Data(s), 2))
ranked("BiasAdd BiasAddV1", lambda s: probe(Data(s), Data(s[-1:])))
ranked("BatchMatMulV2", lambda s: probe(Data(s), Data(s), adj_y=True))

IMAGE, VOLUME, ROWS = data(2, 4, 4, 4), data(2, 4, 4, 4, 2), data(2, 3)
WINDOW = {"strides": [1, 1, 1, 1], "padding": "SAME"}
WINDOW_3D = {"strides": [1, 1, 1, 1, 1], "padding": "SAME"}

add(TYPED, "Squeeze", probe(data(2, 1), axis=[1]))
add(TYPED, "Atan2 TanhGrad SigmoidGrad", probe(ROWS, ROWS))
add(TYPED, "SqrtGrad RsqrtGrad", probe(positive(2, 3), ROWS))
add(TYPED, "MatMul", probe(ROWS, data(3, 2)))
add(TYPED, "BatchMatMul", probe(data(2, 2, 3), data(2, 3, 2)))
add(TYPED, "Einsum", probe([ROWS, data(3, 2)], equation="ij,jk->ik"))
add(TYPED, "Range", probe(Fed(1), Fed(7), Fed(2)))
add(TYPED, "OneHot", probe(Fed([HUGE, 0]), 3, data(), data()))
add(TYPED, "Unique", probe(Fed([1, 0, 1])))
add(TYPED, "Bucketize", probe(ROWS, boundaries=[0.0, 1.0]))
add(TYPED, "ReverseSequence", probe(ROWS, Fed([2, 3]), seq_dim=1))
add(TYPED, "ScatterNd", probe(Fed([[2], [0]]), ROWS, [4, 3]))
add(TYPED, "TensorScatterUpdate TensorScatterAdd", probe(data(4, 3), Fed([[2], [0]]), ROWS))
add(TYPED, "SparseToDense", probe(Fed([[2], [3]]), [4], data(2), data()))
add(TYPED, "SegmentSum", probe(data(3, 2), Fed([0, 0, 1])))
add(
    TYPED,
    "UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin",
    probe(data(3, 2), Fed([1, 0, 1]), 2),
)
add(TYPED, "MatrixBandPart", probe(data(2, 3, 3), 1, 0))
add(TYPED, "MatrixDiag", probe(ROWS))
add(TYPED, "MatrixSetDiag", probe(data(2, 3, 3), ROWS))
add(TYPED, "BroadcastArgs", probe(Fed([2, 1]), Fed([3])))
add(TYPED, "XlaDynamicUpdateSlice", probe(data(4, 3), ROWS, Fed([1, 0])))
add(TYPED, "Conv2D DepthwiseConv2dNative", probe(IMAGE, weights(2, 2, 4, 2) * 3, **WINDOW))
add(TYPED, "Conv2DBackpropInput", probe([2, 4, 4, 2], data(2, 2, 2, 4), IMAGE, **WINDOW))
add(TYPED, "Conv3D", probe(VOLUME, data(2, 2, 2, 2, 2), **WINDOW_3D))
add(TYPED, "Conv3DBackpropInputV2", probe([2, 4, 4, 4, 2], data(2, 2, 2, 2, 2), VOLUME, **WINDOW_3D))
add(TYPED, "MaxPool AvgPool", probe(IMAGE, ksize=[1, 2, 2, 1], **WINDOW))
add(TYPED, "LRN", probe(IMAGE))
add(TYPED, "ResizeBilinear ResizeNearestNeighbor", probe(IMAGE, [3, 5]))
add(TYPED, "DepthToSpace SpaceToDepth", probe(IMAGE, block_size=2))
add(TYPED, "SpaceToBatchND", probe(IMAGE, [2, 2], [[0, 0], [1, 1]]))
add(TYPED, "BatchToSpaceND", probe(data(4, 2, 2, 1), [2, 2], [[0, 0], [0, 1]]))
add(
    TYPED,
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
    probe(IMAGE, data(4), data(4), data(4), positive(4), is_training=False),
)
add(TYPED, "Cast", *(probe(positive(2, 3), DstT=dtype) for dtype in ("float32", "int32", "int64", "bool")))
add(TYPED, "Concat", probe(1, [ROWS, ROWS]))
add(TYPED, "BiasAddGrad", probe(IMAGE))
add(TYPED, "SoftmaxCrossEntropyWithLogits", probe(ROWS, positive(2, 3)))

VECTOR, RATE, MATRICES = data(3), Fed(0.25), data(2, 3, 3)
add(PLAIN, "Identity StopGradient PreventGradient Rank DeepCopy DebugGradientIdentity", probe(ROWS))
add(PLAIN, "Real Imag ComplexAbs Angle Conj Erf Tan Atan Sinh Cosh Invert PopulationCount", probe(ROWS))
add(PLAIN, "Diag FakeQuantWithMinMaxArgs UniqueWithCounts", probe(VECTOR))
add(PLAIN, "DiagPart", probe(data(3, 3)))
add(PLAIN, "Xdivy Xlogy Xlog1py BitwiseAnd BitwiseOr LeftShift Complex", probe(ROWS, positive(2, 3)))
add(PLAIN, "IdentityN ShapeN", probe([ROWS, VECTOR]))
add(PLAIN, "CheckNumerics CheckNumericsV2", probe(ROWS, message=""))
add(PLAIN, "PlaceholderWithDefault EnsureShape", probe(ROWS, shape=[None, 3]))
add(PLAIN, "Assert", probe(Fed(True), [ROWS]))
add(PLAIN, "Bitcast", probe(ROWS, type="int32"))
add(PLAIN, "Empty", probe(Fed([2, 3]), dtype="float32", init=True))
add(PLAIN, "LinSpace", probe(data(), data(), 5))
add(PLAIN, "Reverse", probe(ROWS, [False, True]))
add(PLAIN, "ConjugateTranspose", probe(ROWS, [1, 0]))
add(PLAIN, "Roll", probe(ROWS, 1, 0))
add(PLAIN, "Cumprod", probe(ROWS, 1))
add(PLAIN, "ClipByValue", probe(ROWS, -0.5, 0.5))
add(PLAIN, "UniqueV2", probe(Fed([1, 0, 1]), [0]))
add(PLAIN, "InvertPermutation DataFormatDimMap DataFormatVecPermute", probe(Fed([1, 0, 3, 2])))
add(PLAIN, "DynamicStitch", probe([Fed([1, 0])], [ROWS]))
add(PLAIN, "TensorScatterSub TensorScatterMax ScatterNdNonAliasingAdd", probe(data(4, 3), Fed([[2], [0]]), ROWS))
add(PLAIN, "TensorStridedSliceUpdate", probe(data(4, 3), [1], [3], [1], ROWS))
add(PLAIN, "InplaceAdd InplaceSub InplaceUpdate", probe(data(4, 3), Fed([2, 0]), ROWS))
add(PLAIN, "MatrixDiagV2 MatrixDiagV3", probe(ROWS, 0, -1, -1, 0))
add(PLAIN, "MatrixSetDiagV2 MatrixSetDiagV3", probe(MATRICES, ROWS, 0))
add(PLAIN, "FakeQuantWithMinMaxVars", probe(ROWS, -1.0, 1.0))
add(PLAIN, "FakeQuantWithMinMaxVarsPerChannel", probe(ROWS, [-1.0, -2.0, 0.0], [1.0, 2.0, 3.0]))
add(PLAIN, "RFFT", probe(data(2, 8), [8]))
add(PLAIN, "RFFT2D", probe(data(2, 4, 4), [4, 4]))
add(PLAIN, "SpaceToBatch", probe(IMAGE, [[0, 0], [1, 1]], block_size=2))
add(PLAIN, "BatchToSpace", probe(data(4, 2, 2, 1), [[0, 0], [0, 1]], block_size=2))
add(PLAIN, "RandomUniform RandomStandardNormal", probe(Fed([2, 3]), dtype="float32"))
add(PLAIN, "Multinomial", probe(ROWS, 4))
add(PLAIN, "ReadVariableOp", probe(VECTOR, dtype="float32"))
add(PLAIN, "VariableShape VarIsInitializedOp", probe(VECTOR))
add(PLAIN, "AssignVariableOp AssignAddVariableOp AssignSubVariableOp", probe(VECTOR, VECTOR))
add(PLAIN, "ResourceGather", probe(ROWS, Fed([1, 1]), dtype="float32"))
add(PLAIN, "ResourceGatherNd", probe(ROWS, Fed([[1], [1]]), dtype="float32"))
add(PLAIN, "ResourceScatterAdd ResourceScatterSub ResourceScatterUpdate", probe(data(4, 3), Fed([2, 0]), ROWS))
add(PLAIN, "ResourceApplyGradientDescent", probe(VECTOR, RATE, VECTOR))
add(PLAIN, "ResourceApplyMomentum ResourceApplyKerasMomentum", probe(VECTOR, VECTOR, RATE, VECTOR, RATE))
add(PLAIN, "ResourceApplyAdam", probe(VECTOR, VECTOR, positive(3), *[RATE] * 6, VECTOR))
