"""Each op that has dimension numbers, with random ones and random shapes, against XLA's own answer."""

import os

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from tests.helpers import assert_rewrites, ops_in, trace
from tests.helpers.xla_modules import text_module

SEED, COUNT = int(os.environ.get("TFREWRITE_SEED", "0")), int(os.environ.get("TFREWRITE_MODULES", "8"))
SCALAR = "tensor<f32>"


def combining(op):
    result = f"%c = stablehlo.{op} %a, %b : {SCALAR}\nstablehlo.return %c" if op else "stablehlo.return %b"
    return f"({{ ^bb0(%a: {SCALAR}, %b: {SCALAR}): {result} : {SCALAR} }})"


def array(numbers):
    return f"array<i64: {str(list(map(int, numbers)))[1:-1]}>" if len(numbers) else "array<i64>"


def pairs(numbers):
    return f"dense<{numbers.tolist()}> : tensor<{len(numbers)}x2xi64>"


def fields(**values):
    return ", ".join(f"{name} = {np.asarray(value).tolist()}" for name, value in values.items())


def sizes(rng, least=1, most=3):
    return rng.integers(1, 5, rng.integers(least, most + 1))


def normal(rng, shape=()):
    return np.asarray(rng.normal(size=shape), np.float32)


# Each maker returns the op's name, its operands, its regions and attributes, and the shape of its result.


def dot_general(rng):
    batch, summed, left, right = (sizes(rng, 0, 2) for _ in range(4))
    operands, numbers = [], {}
    for side, free in (("lhs", left[:1]), ("rhs", right[:1])):
        places = rng.permutation(len(shape := np.concatenate([batch, summed, free])))
        operands.append(normal(rng, shape).transpose(np.argsort(places)))
        numbers[f"{side}_batching_dimensions"] = places[: len(batch)]
        numbers[f"{side}_contracting_dimensions"] = places[len(batch) : len(batch) + len(summed)]
    return (
        "dot_general",
        operands,
        f"{{dot_dimension_numbers = #stablehlo.dot<{fields(**numbers)}>}}",
        [*batch, *left[:1], *right[:1]],
    )


def windows(rng, count):
    """The input's sizes, the window's, strides, the two dilations, the padding and the result's sizes."""
    lengths, spans = rng.integers(5, 8, count), rng.integers(1, 4, count)
    strides, spreads, dilations = (rng.integers(1, 3, count) ** rng.integers(2) for _ in range(3))
    padding = rng.integers(0, 3, (count, 2))
    results = ((lengths - 1) * spreads + padding.sum(1) - (spans - 1) * dilations) // strides + 1
    return lengths, spans, strides, spreads, dilations, padding, results


def convolution(rng):
    lengths, spans, strides, spreads, dilations, padding, results = windows(rng, count := rng.integers(1, 3))
    groups, depth, layouts, shapes = rng.integers(1, 3), rng.integers(1, 3), [], []
    for letters, shape in (
        ("bf", [2, depth * groups, *lengths]),
        ("io", [depth, 2 * groups, *spans]),
        ("bf", [2, 2 * groups, *results]),
    ):
        order = rng.permutation(count + 2)
        layouts.append(f"[{', '.join(np.array([*letters, *map(str, range(count))])[order])}]")
        shapes.append(np.array(shape)[order])
    attrs = (
        f"{{dimension_numbers = #stablehlo.conv<{layouts[0]}x{layouts[1]}->{layouts[2]}>, padding = {pairs(padding)},"
        f" window_strides = {array(strides)}, lhs_dilation = {array(spreads)}, rhs_dilation = {array(dilations)},"
        f" feature_group_count = {groups} : i64, batch_group_count = 1 : i64}}"
    )
    return "convolution", [normal(rng, each) for each in shapes[:2]], attrs, shapes[2]


def reduce_window(rng):
    lengths, spans, strides, spreads, dilations, padding, results = windows(rng, rng.integers(1, 4))
    op, start = [("add", 0), ("maximum", -np.inf), ("minimum", np.inf)][rng.integers(3)]
    attrs = (
        f"{combining(op)} {{window_dimensions = {array(spans)}, window_strides = {array(strides)},"
        f" base_dilations = {array(spreads)}, window_dilations = {array(dilations)}, padding = {pairs(padding)}}}"
    )
    return "reduce_window", [normal(rng, lengths), f"dense<0x{np.float32(start).view(np.uint32):08X}>"], attrs, results


def reduce(rng):
    x = normal(rng, sizes(rng, 1, 4))
    axes = rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)]
    attrs = f"{combining(rng.choice(['maximum', 'minimum']))} {{dimensions = {array(axes)}}}"
    return "reduce", [x, normal(rng)], attrs, np.delete(x.shape, axes)


def indexed(rng):
    """An operand, start indices that may lie outside it, a window's sizes, and the shape of all windows."""
    x, batch = normal(rng, sizes(rng) + 1), sizes(rng, 0, 2)
    mapped = rng.permutation(x.ndim)[: rng.integers(1, x.ndim + 1)]
    spans = np.array([rng.integers(1, size + 1) for size in x.shape])
    dropped = np.flatnonzero((spans == 1) & (rng.random(x.ndim) < 0.7))
    kept, along = np.delete(spans, dropped), rng.integers(len(batch) + 1)
    indices = rng.integers(-1, 4, np.insert(batch, along, len(mapped))).astype(np.int32)
    is_window = rng.permutation(len(batch) + len(kept)) < len(kept)
    shape = np.zeros(len(is_window), int)
    shape[is_window], shape[~is_window] = kept, batch
    return x, indices, spans, shape, (np.flatnonzero(is_window), dropped, mapped, along)


def gather(rng):
    x, indices, spans, shape, numbers = indexed(rng)
    stated = fields(
        **dict(zip(["offset_dims", "collapsed_slice_dims", "start_index_map", "index_vector_dim"], numbers))
    )
    return (
        "gather",
        [x, indices],
        f"{{dimension_numbers = #stablehlo.gather<{stated}>, slice_sizes = {array(spans)}}}",
        shape,
    )


def scatter(rng):
    x, indices, _, shape, numbers = indexed(rng)
    names = ["update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims", "index_vector_dim"]
    region = combining(rng.choice(["", "add", "multiply", "maximum"]))
    attrs = f"{region} {{scatter_dimension_numbers = #stablehlo.scatter<{fields(**dict(zip(names, numbers)))}>}}"
    return "scatter", [x, indices, normal(rng, shape)], attrs, x.shape


def pad(rng):
    x = normal(rng, sizes(rng) + 2)
    low, high, inner = rng.integers(-1, 3, x.ndim), rng.integers(-1, 3, x.ndim), rng.integers(0, 3, x.ndim)
    attrs = f"{{edge_padding_low = {array(low)}, edge_padding_high = {array(high)}, interior_padding = {array(inner)}}}"
    return "pad", [x, normal(rng)], attrs, x.shape + low + high + (np.array(x.shape) - 1) * inner


def broadcast_in_dim(rng):
    shape = sizes(rng, 1, 4)
    places = rng.permutation(len(shape))[: rng.integers(len(shape) + 1)]
    x = normal(rng, shape[places] ** rng.integers(2, size=len(places)))
    return "broadcast_in_dim", [x], f"{{broadcast_dimensions = {array(places)}}}", shape


def dynamic_slices(rng):
    x = normal(rng, sizes(rng) + 1)
    spans, starts = [rng.integers(1, n + 1) for n in x.shape], list(rng.integers(-1, 5, x.ndim).astype(np.int32))
    if rng.integers(2):
        return "dynamic_update_slice", [x, normal(rng, spans), *starts], "", x.shape
    return "dynamic_slice", [x, *starts], f"{{slice_sizes = {array(spans)}}}", spans


def triangles(rng):
    b, (left, lower, unit) = normal(rng, sizes(rng, 2, 3)), rng.choice(["true", "false"], 3)
    size = b.shape[-2 if left == "true" else -1]
    a = normal(rng, (*b.shape[:-2], size, size)) / 4 + 2 * np.eye(size, dtype=np.float32)
    transpose = f"#stablehlo<transpose {rng.choice(['NO_TRANSPOSE', 'TRANSPOSE'])}>"
    attrs = f"{{left_side = {left}, lower = {lower}, unit_diagonal = {unit}, transpose_a = {transpose}}}"
    return "triangular_solve", [a, b], attrs, b.shape


def type_of(shape, dtype=np.float32):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{'f32' if dtype == np.float32 else 'i32'}>"


MAKERS = [
    dot_general,
    convolution,
    reduce_window,
    reduce,
    gather,
    scatter,
    pad,
    broadcast_in_dim,
    dynamic_slices,
    triangles,
]


@pytest.mark.parametrize("maker", MAKERS, ids=lambda maker: maker.__name__)
@pytest.mark.slow
def test_answers_as_xla(maker):
    rng, feed, args, lines, shapes = np.random.default_rng(SEED), {}, [], [], []
    for number in range(COUNT):
        op, operands, attrs, shape = maker(rng)
        names = [f"x{number}_{place}" for place in range(len(operands))]
        types = [SCALAR if isinstance(each, str) else type_of(each.shape, each.dtype) for each in operands]
        for name, operand, stated in zip(names, operands, types):
            if isinstance(operand, str):
                lines.append(f"%{name} = stablehlo.constant {operand} : {stated}")
            else:
                feed[name] = operand
                args.append(f"%{name}: {stated}")
        lines.append(
            f'%y{number} = "stablehlo.{op}"(%{", %".join(names)}) {attrs} : ({", ".join(types)}) -> {type_of(shape)}'
        )
        shapes.append(list(shape))
    results = ", ".join(map(type_of, shapes))
    lines.append(f"return {', '.join(f'%y{number}' for number in range(COUNT))} : {results}")
    module = text_module(f"({', '.join(args)}) -> ({results})", "\n".join(lines))

    def program(**inputs):
        attrs = {"version": 10, "platforms": ["CPU"], "Tout": [tf.float32] * COUNT, "Sout": shapes}
        return gen_xla_ops.xla_call_module(list(inputs.values()), module=module, **attrs)

    result = assert_rewrites(*trace(program, feed, {name: x.shape for name, x in feed.items()}), [feed], atol=1e-4)
    assert "XlaCallModule" not in ops_in(result.graph_def)
