"""Seeds faults into rewritten models, and counts how many the verifier catches: python benchmarks/mutations.py

A fault that the verifier passes is then run on 150 inputs of this file's own, to tell whether it changes any answer.
"""

from __future__ import annotations

import argparse
import os
import random
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf

import tfrewrite
from tfrewrite.driver.verification import original_of
from tfrewrite.frontend.exporter import export_model
from tfrewrite.ir import calls, journal, traits
from tfrewrite.ir.builder import Builder
from tfrewrite.ir.feed import Feed
from tfrewrite.ir.graph import Node
from tfrewrite.ir.module import Module
from tfrewrite.runtimes.runner import Rejection, Runner, answers_of
from tfrewrite.verification.verifier import hold_against

RNG = np.random.default_rng(0)
W, TABLE = RNG.normal(size=(4, 4)).astype("f"), RNG.normal(size=(12, 4)).astype("f")
KERNEL = RNG.normal(size=(3, 3, 4, 4)).astype("f")
SPECS = {
    "x": tf.TensorSpec([None, None, 4]),
    "ids": tf.TensorSpec([None, None], tf.int32),
    "picture": tf.TensorSpec([None, None, None, 4]),
    "n": tf.TensorSpec([], tf.int32),
    "flag": tf.TensorSpec([], tf.bool),
}
OTHER_OP = {"AddV2": "Sub", "Sub": "AddV2", "Maximum": "Minimum", "Minimum": "Maximum", "Tanh": "Sigmoid"}
OTHER_OP |= {"Less": "LessEqual", "Greater": "GreaterEqual", "GreaterEqual": "Greater", "LogicalAnd": "LogicalOr"}


def cell(state: Any, row: Any) -> Any:
    return tf.tanh(0.5 * tf.matmul(state, W) + row)


def decoder(x: Any, n: Any) -> Any:
    def step(i: Any, state: Any, tokens: Any) -> Any:
        token = tf.argmax(tf.matmul(state, TABLE, transpose_b=True), 1, tf.int32)
        return i + 1, cell(state, tf.gather(TABLE, token)), tokens.write(i, token)

    start = (0, tf.reduce_sum(x, 1), tf.TensorArray(tf.int32, 0, dynamic_size=True, element_shape=[None]))
    _, state, tokens = tf.while_loop(lambda i, *_: i <= n, step, start)
    return state, tokens.stack()


def gated(x: Any, flag: Any, n: Any) -> Any:
    summed = lambda: tf.cond(tf.equal(n, 7), lambda: tf.scan(tf.add, x) * 0.5, lambda: x + 2.0)  # noqa: E731
    return tf.cond(flag, lambda: x * 3.0, summed), tf.where(tf.reduce_max(x) > 9.0, x - 1.0, tf.tanh(x))


def clipped_pixels(picture: Any) -> Any:
    return tf.minimum(tf.maximum(picture - 16.0, 0.0), 219.0) * 0.01 + tf.where(picture > 128.0, 1.0, picture * 0.1)


def selection(x: Any) -> Any:
    chosen = tf.boolean_mask(x, x[..., 0] > 0.5)
    return chosen + 2.0, tf.reduce_sum(chosen, 0) / tf.maximum(tf.cast(tf.shape(chosen)[0], tf.float32), 1.0)


def convolutions(picture: Any) -> Any:
    for stride in (2, 1, 2):
        picture = tf.tanh(tf.nn.conv2d(picture, 0.1 * KERNEL, stride, "VALID") + TABLE[stride])
    return tf.nn.max_pool2d(picture, 2, 2, "SAME") - 0.5


def models() -> dict[str, Callable[..., Any]]:
    keras.utils.set_random_seed(0)
    layers, total = keras.layers, tf.Variable(tf.zeros([4]))
    lstm, tagger = layers.LSTM(4, return_sequences=True), layers.Bidirectional(layers.GRU(3, return_sequences=True))
    embedding = layers.Embedding(12, 4, mask_zero=True)
    return {
        "LSTM": lambda x: lstm(x),
        "masked tagger": lambda ids: tagger(embedding(ids)),
        "time-major scan": lambda x: tf.scan(cell, x),
        "tiny outputs": lambda x: 1e-6 * tf.scan(cell, x, reverse=True),
        "masked logits": lambda x: tf.map_fn(lambda rows: tf.matmul(rows, W) + np.float32([0, 0, 0, -1e9]), x),
        "pixels": clipped_pixels,
        "selection": selection,
        "convolutions": convolutions,
        "decoder": decoder,
        "branches": gated,
        "switch": lambda x, n: tf.switch_case(n, [lambda: x + 1.0, lambda: tf.scan(cell, x), lambda: x * 2.0]),
        "nested maps": lambda x: tf.map_fn(lambda rows: tf.scan(lambda a, b: 0.9 * a + b, rows), x),
        "stateful": lambda x: total.assign(tf.foldl(lambda a, b: tf.tanh(a + tf.reduce_sum(b, 0)), x, total * 0.5)),
    }


Mutation = tuple[str, Callable[[], object]]


def mutations(module: Module) -> Iterator[Mutation]:
    for node in module.walk():
        if node.op in traits.IFS or node.op == "SelectV2":
            yield "swapped branch", partial(swap, node)
        if node.op == "Const" and node.outputs[0].dtype in (tf.float32, tf.int32):
            yield "wrong constant", partial(change_constant, module, node)
        if node.op in OTHER_OP and (node.op != "AddV2" or node.outputs[0].dtype.is_floating):  # a counter must end
            yield "wrong op", partial(change_op, module, node)
        if node.op == "AssignVariableOp":
            yield "stale state", partial(node.replace_with, [])
        for arg in node.bodies[1].args if calls.is_loop(node) else ():
            if arg.rank and not calls.is_invariant(node, arg.index):
                yield "stale state", partial(node.bodies[1].exit.set_input, arg.index, arg)
                if node.bodies[1].name.endswith("_chunk"):
                    yield "lost chunk", partial(lose_later_chunks, module, node, arg.index)


def swap(node: Node) -> None:
    node.adopt(node.bodies[::-1]) if node.bodies else node.set_inputs([node.inputs[index] for index in (0, 2, 1)])


def change_constant(module: Module, node: Node) -> None:
    array = tf.make_ndarray(node.attr("value"))
    changed = array * np.float32(1.05) + np.float32(0.01) if array.dtype.kind == "f" else array + np.int32(1)
    node.replace_with([Builder.replacing(module, node).constant(changed)])


def change_op(module: Module, node: Node) -> None:
    node.replace_with(Builder.replacing(module, node).node(OTHER_OP[node.op], *node.inputs).outputs)


def lose_later_chunks(module: Module, loop: Node, slot: int) -> None:
    body = loop.bodies[1]
    outside = Builder.replacing(module, loop)
    first, b = calls.add_variable(loop, outside.constant(True), ()), outside.inside(body)
    body.exit.set_input(first, b.constant(False))
    body.exit.set_input(slot, b.select(body.args[first], body.results[slot], body.args[slot]))


def own_inputs(names: list[str]) -> list[Feed]:
    rng, feeds = np.random.default_rng(1), []
    for _ in range(150):
        shape = rng.permutation([rng.integers(1, 4), rng.choice([1, 2, 5, 31, 32, 33, 64, 65, 150])])
        arrays = {
            "x": (rng.normal(size=(*shape, 4)) * rng.choice([0.1, 1, 1, 6])).astype("f"),
            "picture": (rng.random((1, *rng.integers(11, 40, 2), 4)) * rng.choice([1, 255])).astype("f"),
            "ids": (rng.integers(0, 12, shape) * (rng.random(shape) < 0.7)).astype("i"),
            "n": np.array(rng.choice([0, 1, 2, 3, 6, 7, 8, 40, 100]), "i"),
            "flag": np.array(rng.random() < 0.3),
        }
        feeds.append(Feed("serving_default", {name: arrays[name] for name in names}))
    return feeds


def differs(got: Any, wanted: Any) -> bool:
    if isinstance(got, Rejection) or isinstance(wanted, Rejection):
        return not isinstance(wanted, Rejection)
    return any(
        got[name].shape != array.shape
        or not np.allclose(got[name], array, 2e-3, 2e-4 * np.median(np.abs(array)) + 1e-12)
        for name, array in wanted.items()
    )


def score(name: str, program: Callable[..., Any], limit: int, tally: Counter[tuple[str, str]]) -> None:
    names = list(program.__code__.co_varnames[: program.__code__.co_argcount])
    function = tf.function(lambda **inputs: dict(zip("ab", tf.nest.flatten(program(**inputs)))), autograph=False)
    # TensorFlow would compile XlaDynamicUpdateSlice again for each fault and shape.
    options = {"target": "lists", "enable_dynamic_update_slice": False, "time_limit": 30}
    result = tfrewrite.rewrite(function.get_concrete_function(**{n: SPECS[n] for n in names}), verify=True, **options)
    if not result.report.ok:
        raise SystemExit(f"{name}: a false alarm: {result.report.message}")
    module, source, feeds = result._candidate.module, result._source.model, own_inputs(names)
    original = original_of(result._plan, source, result._build.subject.scratch)
    reference = original.reference(module.signatures, [], result._candidate.limits)
    (wanted,) = answers_of(reference.runner, [feeds], 600)
    candidates = list(mutations(module))
    random.Random(0).shuffle(candidates)
    for kind, mutate in sorted(candidates, key=lambda each: each[0] in ("wrong constant", "wrong op"))[:limit]:
        with journal.transaction() as edits:
            mutate()
            runner: Runner = original.in_tensorflow(export_model(module, source), original.may_be_served(source))
            edits.roll_back()
        if hold_against(reference, [runner], original.options).status != "ok":
            tally[kind, "caught"] += 1
        elif any(map(differs, answers_of(runner, [feeds], 600)[0], wanted)):
            tally[kind, "missed"] += 1
            print(f"missed in {name}: {kind} at {[each for each in mutate.args if isinstance(each, Node)]}", flush=True)
        else:
            tally[kind, "harmless"] += 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=45, help="at most, for each model")
    limit, tally = parser.parse_args().faults, Counter[tuple[str, str]]()
    for name, program in models().items():
        score(name, program, limit, tally)
    print("| Fault | Seeded | Change an answer | Caught |\n|---|--:|--:|--:|")
    for kinds in [*([kind] for kind in sorted({kind for kind, _ in tally})), sorted({kind for kind, _ in tally})]:
        caught, missed, harmless = (
            sum(tally[kind, fate] for kind in kinds) for fate in ("caught", "missed", "harmless")
        )
        label = kinds[0] if len(kinds) == 1 else "all"
        print(f"| {label} | {caught + missed + harmless} | {caught + missed} | {caught} |")


if __name__ == "__main__":
    main()
