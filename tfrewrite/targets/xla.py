"""XLA compiles the model."""

from __future__ import annotations

import tensorflow as tf

from tfrewrite.ir import traits
from tfrewrite.ir.graph import Node
from tfrewrite.runtimes import compilers
from tfrewrite.runtimes.reply import Reply, ask
from tfrewrite.support import progress
from tfrewrite.support.capabilities import Capabilities
from tfrewrite.support.diagnostics import Cause
from tfrewrite.support.isolation import jobs
from tfrewrite.targets.common.locator import at_node, unique
from tfrewrite.targets.common.subject import Subject
from tfrewrite.targets.common.target import Check, Target

_NO_XLA_KERNEL_NEEDED = (*traits.STRUCTURE, *traits.TF1_FORWARDING, "LoopCond", "VarHandleOp")


def check(subject: Subject, _: Reply) -> Check:
    """A real compilation decides. It names one op, so the registry of kernels supplies the others."""
    if subject.objection:
        return Check(subject.blockers((), subject.objection), subject.objection)
    progress.step("compiling with XLA", progress.Stage.CHECKING)
    seconds = subject.options.time_limit
    reply = ask("XLA", compilers.compile_with_xla, subject.files(), subject.likely_shapes(2, 3), seconds=seconds)
    if not reply.complaints and not reply.stopped:
        return Check()
    named = subject.locate(reply.complaints)
    try:
        kernels = jobs.call(compilers.xla_kernels, seconds=seconds)
    except jobs.ChildFailed as failure:
        return Check(named, f"XLA's registry {failure}")
    lacking = (
        at_node(n, Cause.XLA, why) for n in subject.nodes if (why := _lacks_xla_kernel(n, kernels.get(n.op, [])))
    )
    return Check(unique([*named, *lacking]), reply.stopped)


def _lacks_xla_kernel(node: Node, kernels: list[dict[str, set[int]]]) -> str | None:
    if node.op in _NO_XLA_KERNEL_NEEDED or node.bodies:
        return None
    if not kernels:
        return "XLA has no kernel for it"

    def fits(name: str, allowed: set[int]) -> bool:
        value = node.attr(name, [])
        return all(each.as_datatype_enum in allowed for each in ([value] if isinstance(value, tf.DType) else value))

    has_one = any(all(fits(name, allowed) for name, allowed in kernel.items()) for kernel in kernels)
    return None if has_one else "XLA has no kernel for it with these types"


TARGET = Target(name="XLA", check=check, can=Capabilities(resizing_loops=False))
