"""LiteRT's GPU accelerator: fixed shapes, no loops, no int64, and every op in one partition."""

from __future__ import annotations

from pathlib import Path

from tfrewrite.lite import flatbuffer, for_apps, kernels
from tfrewrite.lite.builder import BINARY
from tfrewrite.lite.forms.accelerator import broadcasts_a_choice, has_scalars, reads_one_tensor_twice
from tfrewrite.lite.gpu_faults import answers_wrongly
from tfrewrite.lite.program import Op
from tfrewrite.passes.litert import WORKAROUND_PASSES, approximations
from tfrewrite.report.findings import Delegation
from tfrewrite.runtimes import accelerator, compiled_model, litert_runner
from tfrewrite.runtimes.reply import Reply
from tfrewrite.runtimes.runner import Runner
from tfrewrite.support import progress
from tfrewrite.support.capabilities import Capabilities, Kernel
from tfrewrite.support.config.quantization import Mode
from tfrewrite.support.diagnostics import Cause
from tfrewrite.targets.common.subject import Subject
from tfrewrite.targets.common.target import LITERT_RULES, Check, Target

_NAME = "The GPU accelerator"
_WITHOUT_DRIVER = (
    "LiteRT finds no GPU and no software driver, so the ops were held against a table and verified on the CPU. "
    f"On Linux, this installs one: {accelerator.INSTALL}"
)

# A test holds this table against the accelerator.
_BY_TYPES = {
    "float32": """AVERAGE_POOL_2D BATCH_MATMUL CEIL CONV_2D COS DEPTHWISE_CONV_2D DEPTH_TO_SPACE ELU EXP FLOOR
        FULLY_CONNECTED GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD POW PRELU RELU RELU6
        RELU_N1_TO_1 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR ROUND RSQRT SIN SOFTMAX SPACE_TO_DEPTH SQRT
        SQUARE SQUARED_DIFFERENCE TANH TOPK_V2 TRANSPOSE_CONV ATAN2 SIGN CUMSUM DYNAMIC_UPDATE_SLICE PAD PADV2""",
    "float32 int32": """ABS ADD ARG_MAX DIV EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL
        LESS LESS_EQUAL MAXIMUM MINIMUM MUL NEG NOT_EQUAL REDUCE_MAX REDUCE_MIN REDUCE_PROD SELECT_V2
        SUB SUM""",
    "float32 int32 bool": "CAST CONCATENATION GATHER RESHAPE REVERSE_V2 SLICE SPLIT SPLIT_V TILE TRANSPOSE",
    "bool": "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ANY",
    "float16": "DEQUANTIZE",
}
_CONSTANT_OPERANDS = {
    **dict.fromkeys(("ARG_MAX", "CUMSUM", "PAD", "MIRROR_PAD", "REVERSE_V2", "TILE", "TOPK_V2", "TRANSPOSE"), (1,)),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "REDUCE_ANY"), (1,)),
    **{"SLICE": (1, 2), "PADV2": (1, 2), "SPLIT": (0,), "SPLIT_V": (1, 2), "DEQUANTIZE": (0,)},
}


def _limit(op: Op) -> str | None:
    varying = [each for each in op.tensors if each.data is None]
    if lacking := {each.dtype for each in varying} - {"float32", "int32", "bool"}:
        return f"has no {op.name} for {min(lacking)}"
    if answers_wrongly(op):
        return f"gets this {op.name} wrong"
    if reads_one_tensor_twice(op):
        return f"has no {op.name} of a tensor with itself"
    if op.name in (*BINARY, "SELECT_V2") and has_scalars(op):
        return f"has no {op.name} of scalars"
    if op.name == "SELECT_V2" and broadcasts_a_choice(op):
        return "has SELECT_V2 for choices of the result's shape only"
    if op.name == "TILE" and op.inputs[0].dtype == "bool":
        return "has no TILE for bool"
    if op.name == "GATHER" and (op.options.batchDims or len(op.inputs[1].shape) != 1):
        return "has GATHER for a vector of indices only"
    if op.name in ("PAD", "PADV2") and len(op.inputs[0].shape) != 4:
        return f"has {op.name} for 4 axes only"
    if op.name == "BATCH_MATMUL":
        left, right = op.inputs
        if left.data is not None or left.shape[:-2] != right.shape[:-2] or len(left.shape) < 3:
            return "has BATCH_MATMUL for two batches of one shape only, the first not constant"
    return None


OPS = {
    name: Kernel(frozenset(types.split()), 4, constant_operands=_CONSTANT_OPERANDS.get(name, ()), limit=_limit)
    for types, names in _BY_TYPES.items()
    for name in names.split()
}


def check(subject: Subject, converted: Reply) -> Check:
    """The table names every op that is lacking. Where there is a driver, the accelerator has the last word."""
    complaints, reply, delegation = converted.complaints, Reply(), None
    if converted.flatbuffer:
        program = flatbuffer.read(converted.flatbuffer)
        lacking = tuple(kernels.complaints(program, subject.can, _NAME, Cause.UNDELEGATED))
        is_fixed = all(each.is_static for op in program.ops() for each in op.tensors)
        if not complaints and is_fixed and accelerator.is_available():
            progress.step("compiling for the GPU", progress.Stage.CHECKING)
            reply = accelerator.compile_for_gpu(converted.flatbuffer, subject.options.time_limit)
        if isinstance(reply, accelerator.Compilation):
            delegation = reply.delegation
            refused = {each.op for each in reply.complaints}
            refused |= {op.complaint(Cause.UNDELEGATED).op for op in program.ops() if answers_wrongly(op)}
            lacking = tuple(each for each in lacking if each.op in refused)
        else:
            count = sum(1 for _ in program.ops())
            delegation = Delegation(count, count - len(lacking), 1, is_measured=False)
        named = {each.op for each in lacking}
        complaints += lacking + tuple(each for each in reply.complaints if each.op not in named)
    stopped = converted.stopped or (None if complaints else reply.stopped)
    caveat = None if accelerator.is_available() else _WITHOUT_DRIVER
    blockers = subject.blockers(complaints, stopped)
    return Check(blockers, stopped, subject.platform_doubt, caveat=caveat, delegation=delegation)


def runner(file: Path) -> Runner:
    return compiled_model.on_gpu(file) if accelerator.is_available() else litert_runner.runner(file)


def half_precision_runner(file: Path) -> Runner | None:
    return compiled_model.on_gpu(file, in_fp32=False) if accelerator.is_available() else None


TARGET = Target(
    name=_NAME,
    check=check,
    can=Capabilities(
        tflite=True,
        loops=False,
        dynamic_shapes=False,
        resizing_loops=False,
        many_signatures=False,
        int64=False,
        interface_types=frozenset({"float32", "int32", "bool"}),
        quantizations=frozenset({Mode.FLOAT16}),
        ops=OPS,
    ),
    rules=LITERT_RULES - approximations.RULES,
    passes=WORKAROUND_PASSES,
    lowerings=(for_apps.keep_masks_finite, for_apps.keep_ids_whole, for_apps.own_output_tensors),
    runner=runner,
    half_precision_runner=half_precision_runner,
)
