"""TFLite Micro: fixed shapes, and only the builtins and types that it has."""

from __future__ import annotations

from pathlib import Path

from tfrewrite.lite import flatbuffer, kernels
from tfrewrite.lite.forms.basic import MAX_CONCATENATED
from tfrewrite.lite.program import Op
from tfrewrite.passes.litert import WORKAROUND_PASSES, approximations
from tfrewrite.runtimes import litert_runner, micro_runner
from tfrewrite.runtimes.reply import Reply
from tfrewrite.runtimes.runner import Runner
from tfrewrite.support import progress
from tfrewrite.support.capabilities import Capabilities, Kernel
from tfrewrite.support.config.quantization import Mode
from tfrewrite.targets.common.subject import Subject
from tfrewrite.targets.common.target import LITERT_RULES, Check, Target

_NAME = "TFLite Micro"
_WITHOUT_INTERPRETER = (
    "TFLite Micro is not installed, so the ops were held against a table, LiteRT stands in for it, and the arena's "
    "size is unknown. On Linux x86-64, install tfrewrite[micro]."
)
# A test holds these tables against the interpreter. They leave out what the kernels for CMSIS-NN, ESP-NN or Xtensa
# refuse or get wrong: SUB of int32, integers of over 4 axes in some ops, and FULLY_CONNECTED with several scales.
_UP_TO_FOUR_AXES = ("PAD", "PADV2", "TRANSPOSE", "MAXIMUM", "MINIMUM", "BATCH_MATMUL")
_BY_TYPES = {
    "float32": "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG ROUND SIN SQRT SQUARE",
    "float32 int8": """ADD_N ARG_MAX ARG_MIN BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE ELU EMBEDDING_LOOKUP GATHER
        GATHER_ND HARD_SWISH L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD PRELU REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR
        SPACE_TO_BATCH_ND SPACE_TO_DEPTH""",
    "float32 int8 int16": """SUB ABS AVERAGE_POOL_2D BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D EXPAND_DIMS FULLY_CONNECTED
        LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN RELU RELU6 RESIZE_NEAREST_NEIGHBOR RSQRT SELECT_V2 SOFTMAX SUM TANH
        TRANSPOSE TRANSPOSE_CONV""",
    "float32 int8 int32": "DIV FILL",
    "float32 int8 int32 int64": "GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE",
    "float32 int8 int32 int64 bool": "EQUAL NOT_EQUAL",
    "float32 int8 int16 int32 uint8": "QUANTIZE",
    "float32 int8 int16 int32": """ADD DYNAMIC_UPDATE_SLICE MUL PAD PADV2 SPLIT SPLIT_V
        SQUARED_DIFFERENCE UNPACK""",
    "float32 int8 int16 int32 int64": "GREATER MAXIMUM MINIMUM PACK",
    "float32 int8 int16 int32 bool": "CAST SLICE STRIDED_SLICE",
    "float32 int8 int16 int32 int64 bool": "BROADCAST_TO CONCATENATION RESHAPE REVERSE_V2 SHAPE SQUEEZE",
    "int8 int16": "DEQUANTIZE",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL",
}
_ANY_TYPE = "WHILE IF CALL_ONCE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE UNIDIRECTIONAL_SEQUENCE_LSTM"
_INT32_INDICES = ("GATHER", "GATHER_ND", "PAD", "PADV2", "TRANSPOSE")
_CONSTANT_OPERANDS = {
    **dict.fromkeys(("BROADCAST_TO", "EXPAND_DIMS", "PAD", "PADV2", "TRANSPOSE", "RESIZE_BILINEAR"), (1,)),
    **{"RESIZE_NEAREST_NEIGHBOR": (1,), "FILL": (0,), "SPLIT": (0,), "SPLIT_V": (2,), "STRIDED_SLICE": (1, 2, 3)},
}


def _limit(op: Op) -> str | None:
    if op.name in ("CAST", "ARG_MAX", "ARG_MIN") and op.outputs[0].dtype not in (OPS["CAST"].types or ()):
        return f"has no {op.name} that gives {op.outputs[0].dtype}"
    if op.name in _UP_TO_FOUR_AXES and op.outputs[0].quantization and len(op.outputs[0].shape) > 4:
        return f"has {op.name} of integers for up to 4 axes in some of its builds"
    is_product = op.name == "FULLY_CONNECTED" and op.outputs[0].quantization
    if is_product and (len(op.outputs[0].shape) != 2 or len(op.inputs[0].shape) != 2 or not op.inputs[1].grid):
        return "has FULLY_CONNECTED of integers for a matrix and one scale in some of its builds"
    if op.name == "CONCATENATION" and len(op.inputs) > MAX_CONCATENATED:
        return f"concatenates at most {MAX_CONCATENATED} tensors"
    return None


OPS = dict.fromkeys(_ANY_TYPE.split(), Kernel()) | {
    name: Kernel(
        frozenset(types.split()),
        constant_operands=_CONSTANT_OPERANDS.get(name, ()),
        int32_operands=(1,) * (name in _INT32_INDICES),
        scales_per_channel=name != "FULLY_CONNECTED",
        limit=_limit,
    )
    for types, names in _BY_TYPES.items()
    for name in names.split()
}


def check(subject: Subject, converted: Reply) -> Check:
    """The table names every op that is lacking. The interpreter would stop at the first, and has the last word."""
    complaints, reply, ops = converted.complaints, Reply(), tuple[str, ...]()
    variables = 0
    if converted.flatbuffer:
        program = flatbuffer.read(converted.flatbuffer)
        lacking, ops = (
            tuple(kernels.complaints(program, subject.can, _NAME)),
            tuple(sorted({op.name for op in program.ops()})),
        )
        complaints += lacking
        variables = len({op.options.sharedName for op in program.ops() if op.name == "VAR_HANDLE"})
        if not lacking and "CUSTOM" not in ops and micro_runner.is_installed():
            progress.step(f"preparing in {_NAME}", progress.Stage.CHECKING)
            reply = micro_runner.prepare(converted.flatbuffer, subject.options.time_limit)
    stopped = converted.stopped or reply.stopped
    return Check(
        subject.blockers(complaints + reply.complaints, stopped),
        stopped,
        subject.platform_doubt,
        caveat=None if micro_runner.is_installed() else _WITHOUT_INTERPRETER,
        ops_to_register=ops,
        resource_variables=variables,
        arena_bytes=reply.arena_bytes if isinstance(reply, micro_runner.Trial) else None,
    )


def runner(file: Path) -> Runner:
    return (micro_runner if micro_runner.is_installed() else litert_runner).runner(file)


TARGET = Target(
    name=_NAME,
    check=check,
    can=Capabilities(
        tflite=True,
        dynamic_shapes=False,
        resizing_loops=False,
        many_signatures=False,
        quantizations=frozenset({Mode.INT8, Mode.INT16X8}),
        ops=OPS,
    ),
    rules=LITERT_RULES - approximations.RULES,
    passes=WORKAROUND_PASSES,
    runner=runner,
)
