"""Finds an output that depends on the signs of eigenvectors or singular vectors, which a repair may choose otherwise.

Comparing values would miss that wherever the signs happen to agree on the inputs that were tried.
"""

from __future__ import annotations

from collections.abc import Collection

import tensorflow as tf

from tfrewrite.frontend.exporter import export_model, finish
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.graph import Node
from tfrewrite.ir.module import Module
from tfrewrite.runtimes.runner import Rejection, answers_of
from tfrewrite.support.diagnostics import Origin
from tfrewrite.support.isolation import jobs
from tfrewrite.verification.comparison import Tolerance, usual_scale
from tfrewrite.verification.reference import Original, Reference, Undecided

_MIN_RUNS = 24
"""Each shows a dependence at least half of the time."""


def dependence_on_signs(original: Original, reference: Reference, origins: Collection[Origin]) -> str | None:
    """Runs a copy of the original in which those nodes give their vectors random signs. Raises Undecided."""
    module = original.with_functional_control_flow()
    nodes = [node for node in module.walk() if node.op in ("Svd", "SelfAdjointEigV2") and node.origin in origins]
    if not nodes:
        return None
    for seed, node in enumerate(nodes, 1):
        _flip_at_random(module, node, seed)
    finish(module)
    rounds = 1 if reference.character.has_state else -(-_MIN_RUNS // len(reference.feeds))
    feeds, runner = reference.feeds * rounds, original.in_tensorflow(export_model(module, original.source))
    try:
        (answers,) = answers_of(runner, [feeds], reference.seconds)
    except jobs.ChildFailed as failure:
        raise Undecided(f"the original with other signs {failure}") from None
    tolerance = Tolerance(original.options)
    for feed, answer, wanted in zip(feeds, answers, reference.answers * rounds):
        if isinstance(answer, Rejection):
            raise Undecided(f"the original with other signs fails: {answer.cause}")
        for name in (name for name in wanted if (feed.signature, name) not in reference.character.random_outputs):
            scale = usual_scale([each[name] for each in reference.answers if name in each])
            if tolerance.compare(answer[name], wanted[name], scale, takes_any_for_nan=True).fault:
                return (
                    f"output '{name}' of '{feed.signature}' depends on the signs of the vectors of {nodes[0].op} "
                    f"{nodes[0].origin}, and the result may choose other signs than TensorFlow. Fix them in the "
                    "model: multiply each vector by the sign of its first entry, for example"
                )
    return None


def _flip_at_random(module: Module, node: Node, seed: int) -> None:
    """The left and right vector of one singular value turn together."""
    b, vectors = Builder.replacing(module, node), node.outputs[1:]
    readers = [list(each.users) for each in vectors]
    widths = [b.gather(b.shape(each), b.sub(b.op("Rank", each), 1)) for each in vectors]
    drawn = b.op("RandomUniform", [b.maximum(widths[0], widths[-1])], dtype=tf.float32, seed=seed)
    signs = b.select(b.op("Less", drawn, 0.5), -1.0, 1.0)
    for value, width, users in zip(vectors, widths, readers):
        flipped = b.mul(value, b.cast(b.op("Slice", signs, [0], [width]), value.dtype))
        for user in users:
            user.set_inputs([flipped if each is value else each for each in user.inputs])
