"""Asks LiteRT's GPU accelerator about a file, in a child process: a driver may crash or hang."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tfrewrite.lite import flatbuffer
from tfrewrite.lite.builder import Builder
from tfrewrite.lite.program import Graph, Interface, Program, Tensor
from tfrewrite.report.findings import Delegation
from tfrewrite.runtimes import litert_c_api, messages
from tfrewrite.runtimes.reply import Reply, ask
from tfrewrite.support import scratch
from tfrewrite.support.diagnostics import Cause

INSTALL = (
    "micromamba create -y -p vulkan -c conda-forge mesa-lavapipe"
    " && export VK_ICD_FILENAMES=$(ls $PWD/vulkan/share/vulkan/icd.d/lvp*)"
)
"""Installs a software driver, on Linux."""
_SECONDS_TO_FIND_ONE = 60


@dataclass(frozen=True)
class Compilation(Reply):
    delegation: Delegation | None = None


@functools.cache
def is_available() -> bool:
    """Whether LiteRT finds a GPU or a software driver, and puts a model of one op on it."""
    e, x = Builder("y"), Tensor("x", "float32", (1, 4))
    program = Program([Graph([x], [e.each("TANH", x)], e.ops)], [Interface("serving_default", 0, {"x": 0}, {"y": 0})])
    with scratch.folder() as folder:
        reply = compile_for_gpu(flatbuffer.write(program, Path(folder, "probe.tflite")), _SECONDS_TO_FIND_ONE)
    return isinstance(reply, Compilation) and bool(reply.delegation and reply.delegation.delegated)


def compile_for_gpu(file: Path, seconds: float) -> Reply:
    return ask("the GPU accelerator", _compile, file, seconds=seconds)


def _compile(file: Path) -> Iterator[Reply]:
    """Where the whole fails, the accelerator names no op, so each kind is compiled alone."""
    yield (reply := _compile_whole(file))
    alone = {
        (op.name, *((t.dtype, t.shape, t.data is None) for t in op.tensors)): op for op in flatbuffer.read(file).ops()
    }
    for op in alone.values() if reply.stopped else ():
        inputs = [each for each in dict.fromkeys(op.inputs) if each and each.data is None]
        with scratch.folder() as folder:
            if _compile_whole(
                flatbuffer.write(Program([Graph(inputs, op.outputs, [op])]), Path(folder, "op.tflite"))
            ).stopped:
                operands = ", ".join(f"{each.dtype}{list(each.shape)}" for each in op.inputs if each)
                yield Reply((op.complaint(Cause.UNDELEGATED, f"the GPU cannot compile {op.name}({operands})"),))
                return


def _compile_whole(file: Path) -> Reply:
    with messages.standard_error() as log:
        try:
            delegation = Delegation(*litert_c_api.delegation(file))
        except (RuntimeError, OSError, StopIteration):
            delegation = None
        log.seek(0)
        text = log.read().decode(errors="replace")
    sys.stderr.write(text)
    if not delegation:
        causes = re.findall(r"^ERROR: (?:\[.*?\] )?(.+)", text, re.MULTILINE) or ["it gives no reason"]
        return Reply(stopped=f"the model converts, and the GPU accelerator cannot compile it: {causes[0]}")
    # The log names each kind of op that is refused, and not which of them.
    refused = dict(re.findall(r"^([A-Z][A-Z_\d]+): (.+)", text.partition("not supported by GPU")[2], re.MULTILINE))
    firsts = {op.name: op for op in reversed(list(flatbuffer.read(file).ops())) if op.name in refused}
    complaints = (op.complaint(Cause.UNDELEGATED, f"the GPU refuses a {n}: {refused[n]}") for n, op in firsts.items())
    return Compilation(tuple(complaints), delegation=delegation)
