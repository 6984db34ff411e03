"""One small operator of each builtin, in any type, and whether TFLite Micro runs it."""

import copy
import multiprocessing
import os

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tfrewrite.lite import flatbuffer
from tfrewrite.lite.program import Graph, Grid, Op, Program, Tensor, constant
from tfrewrite.support.words import words

TYPES = ("float32", "int8", "int16", "int32", "int64", "bool")
IMAGE = (1, 2, 2, 4)
UNARY = words(
    """ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOG LOGICAL_NOT LOGISTIC LOG_SOFTMAX NEG RELU RELU6 ROUND RSQRT SIN
    SQRT SQUARE TANH ZEROS_LIKE"""
)
BINARY = words("""ADD_N FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM PRELU SQUARED_DIFFERENCE""")
COMPARING = words("EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL")
FIXED = {
    "int8": {"LOGISTIC": (2**-8, -128), "SOFTMAX": (2**-8, -128), "LOG_SOFTMAX": (2**-4, 127), "TANH": (2**-7, 0)},
    "int16": dict.fromkeys(("LOGISTIC", "SOFTMAX", "TANH"), (2**-15, 0)),
}
FIXED["int8"]["L2_NORMALIZATION"] = FIXED["int8"]["TANH"]


def samples(dtype):
    """By name. The first data operand of each has this type."""
    is_quantized = dtype in FIXED

    def typed(tensor, kind=dtype, scale=0.1):
        return tensor.on(Grid(kind, scale)) if is_quantized else tensor

    def t(*shape):
        return typed(Tensor("t", dtype, shape))

    def other(kind, *shape):
        return Tensor("t", kind, shape)

    def weights(*shape):
        return typed(constant(np.ones(shape), dtype), "int8")

    def bias(size):
        return typed(constant(np.ones(size), dtype), "int32" if dtype == "int8" else "int64", 0.01)

    def x():
        return t(*IMAGE)

    c, s, ops = constant, schema, {}

    def add(names, inputs, outputs, options=None):
        for name in names.split() if isinstance(names, str) else names:
            results = [copy.copy(each) for each in (outputs if isinstance(outputs, list) else [outputs])]
            if fixed := FIXED.get(dtype, {}).get(name):
                results = [results[0].on(Grid(dtype, *fixed))]
            ops[name] = Op(name, inputs, results, options)

    strides = {"strideW": 1, "strideH": 1}
    add(UNARY, [x()], x())
    add(BINARY, [x(), x()], x())
    add(COMPARING, [x(), x()], other("bool", *IMAGE))
    for name in ("Add", "Sub", "Mul", "Div"):
        add(name.upper(), [x(), x()], x(), getattr(s, f"{name}OptionsT")())
    add("SOFTMAX", [x()], x(), s.SoftmaxOptionsT(1.0))
    add("LEAKY_RELU", [x()], x(), s.LeakyReluOptionsT(0.2))
    add("L2_NORMALIZATION", [x()], x(), s.L2NormOptionsT())
    add("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_ALL", [x(), c([3])], t(1, 2, 2), s.ReducerOptionsT())
    add("ARG_MAX", [x(), c(3)], other("int32", 1, 2, 2), s.ArgMaxOptionsT(s.TensorType.INT32))
    add("ARG_MIN", [x(), c(3)], other("int32", 1, 2, 2), s.ArgMinOptionsT(s.TensorType.INT32))
    add("CUMSUM", [x(), c(3)], x(), s.CumsumOptionsT())
    add(
        "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D", [x()], x(), s.Pool2DOptionsT(filterWidth=1, filterHeight=1, **strides)
    )
    add("CONV_2D", [x(), weights(4, 1, 1, 4), bias(4)], x(), s.Conv2DOptionsT(**strides))
    depthwise = s.DepthwiseConv2DOptionsT(depthMultiplier=1, **strides)
    add("DEPTHWISE_CONV_2D", [x(), weights(1, 1, 1, 4), bias(4)], x(), depthwise)
    add("TRANSPOSE_CONV", [c(IMAGE), weights(4, 1, 1, 4), x(), bias(4)], x(), s.TransposeConvOptionsT(**strides))
    add("FULLY_CONNECTED", [t(1, 4), weights(3, 4), bias(3)], t(1, 3), s.FullyConnectedOptionsT())
    add("BATCH_MATMUL", [t(1, 2, 2), t(1, 2, 2)], t(1, 2, 2), s.BatchMatMulOptionsT())
    add("RESHAPE", [x(), c([16])], t(16))
    add("SQUEEZE", [x()], t(2, 2, 4), s.SqueezeOptionsT([0]))
    add("EXPAND_DIMS", [t(4), c(0)], t(1, 4))
    add("TRANSPOSE", [t(2, 3), c([1, 0])], t(3, 2))
    add("REVERSE_V2", [x(), c([1])], x())
    add("SLICE", [t(4), c([1]), c([2])], t(2))
    add("STRIDED_SLICE", [t(4), c([1]), c([3]), c([1])], t(2), s.StridedSliceOptionsT())
    add("DYNAMIC_UPDATE_SLICE", [t(4), t(2), c([1])], t(4))
    add("GATHER", [t(4, 2), c([1])], t(1, 2), s.GatherOptionsT())
    add("GATHER_ND", [t(4, 2), c([[1]])], t(1, 2))
    add("EMBEDDING_LOOKUP", [c([1]), t(4, 2)], t(1, 2))
    add("CONCATENATION", [t(2), t(2)], t(4), s.ConcatenationOptionsT())
    add("PACK", [t(2), t(2)], t(2, 2), s.PackOptionsT(2))
    add("UNPACK", [t(2, 2)], [t(2), t(2)], s.UnpackOptionsT(2))
    add("SPLIT", [c(0), t(4)], [t(2), t(2)], s.SplitOptionsT(2))
    add("SPLIT_V", [t(4), c([1, 3]), c(0)], [t(1), t(3)], s.SplitVOptionsT(2))
    add("PAD", [t(2), c([[1, 1]])], t(4))
    add("PADV2", [t(2), c([[1, 1]]), t()], t(4))
    add("MIRROR_PAD", [t(2), c([[1, 1]])], t(4), s.MirrorPadOptionsT())
    add("FILL", [c([3]), t()], t(3))
    add("BROADCAST_TO", [t(1), c([3])], t(3))
    add("SELECT_V2", [other("bool", 3), t(3), t(3)], t(3))
    add("SHAPE", [x()], other("int32", 4), s.ShapeOptionsT(s.TensorType.INT32))
    add("SPACE_TO_BATCH_ND", [x(), c([2, 2]), c([[0, 0], [0, 0]])], t(4, 1, 1, 4))
    add("BATCH_TO_SPACE_ND", [t(4, 1, 1, 4), c([2, 2]), c([[0, 0], [0, 0]])], x())
    add("SPACE_TO_DEPTH", [x()], t(1, 1, 1, 16), s.SpaceToDepthOptionsT(2))
    add("DEPTH_TO_SPACE", [t(1, 1, 1, 16)], x(), s.DepthToSpaceOptionsT(2))
    add("RESIZE_BILINEAR", [x(), c([4, 4])], t(1, 4, 4, 4), s.ResizeBilinearOptionsT())
    add("RESIZE_NEAREST_NEIGHBOR", [x(), c([4, 4])], t(1, 4, 4, 4), s.ResizeNearestNeighborOptionsT())
    add("CAST", [x()], other("float32", *IMAGE))
    add("QUANTIZE", [x()], x().on(Grid("int8", 0.2)))
    add("DEQUANTIZE", [x()], other("float32", *IMAGE))
    return ops


def alone(op):
    return flatbuffer.pack(Program([Graph([each for each in op.inputs if each.data is None], op.outputs, [op])]))


def _try(ops, pipe):
    from tflite_micro import runtime

    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    for op in ops:
        inputs = [each for each in op.inputs if each.data is None]
        try:
            micro = runtime.Interpreter.from_bytes(alone(op), arena_size=2**16)
            for place, each in enumerate(inputs):
                micro.set_input(np.ones(each.shape, each.dtype), place)
            micro.invoke()
            pipe.send(True)
        except (RuntimeError, ValueError):
            pipe.send(False)


def run_in_micro(ops):
    """Whether each runs. One that aborts its process does not, and a new process goes on behind it."""
    answers, context = [], multiprocessing.get_context("fork")
    while len(answers) < len(ops):
        reader, writer = context.Pipe(duplex=False)
        child = context.Process(target=_try, args=(ops[len(answers) :], writer))
        child.start()
        writer.close()
        try:
            while len(answers) < len(ops):
                answers.append(reader.recv())
        except EOFError:
            answers.append(False)
        child.join()
    return answers
