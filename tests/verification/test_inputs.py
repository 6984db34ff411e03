"""The sizes and values that the verifier chooses, and the reference that it holds them against."""

import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import floats, run_cli, trace
from tests.helpers.command import assert_refused, save_program
from tests.helpers.passes import module_of
from tfrewrite.driver.verification import original_of
from tfrewrite.ir.analysis.size_solver import SizeSolver
from tfrewrite.ir.feed import Feed


def solver_for(program, **shapes):
    module = module_of(program, **shapes)
    return SizeSolver(module, *module.signatures.values())


def reference_for(model, given=(), **options):
    result = tfrewrite.rewrite(*model if isinstance(model, tuple) else [model], target="lists", **options)
    original = original_of(result._plan, result._source.model, result._build.subject.scratch)
    return original.reference(result._candidate.module.signatures, list(given), {})


def convolved(x, *windows):
    for size, stride in windows:
        x = tf.nn.conv2d(x, tf.ones([*size, 1, 1]), [1, *stride, 1], "VALID")
    return x


def test_each_axis_has_its_own_receptive_field_and_the_batch_has_none():
    solver = solver_for(lambda x: convolved(x, ((5, 2), (2, 1)), ((4, 3), (3, 1))), x=[None, None, None, 1])
    assert [solver.least(("x", axis)) for axis in range(3)] == [1, 11, 4]
    assert solver.grown(("x", 1), 3) // 6 == 4


def test_sizes_meet_divisibility_and_are_shared():
    def program(x, y):
        coarse = tf.nn.max_pool2d(x, 8, 8, "VALID")
        return tf.concat([tf.image.resize(coarse, tf.shape(coarse)[1:3] * 8), x], -1) + y

    solver, slots = solver_for(program, x=[1, None, None, 1], y=[1, None, 1, 2]), [("x", 1), ("x", 2), ("y", 1)]
    fitted = solver.fitted({"x": (1, 9, 3, 1), "y": (1, 5, 1, 2)}, slots)
    assert fitted == {"x": (1, 16, 8, 1), "y": (1, 16, 1, 2)}


def test_size_that_a_reshape_fixes_gives_no_warning():
    graph = trace(lambda x: tf.reshape(x, [6, 2]) * 2, {"x": floats(6, 2)}, {"x": [None, 2]})
    reference = reference_for(graph)
    assert {feed.arrays["x"].shape for feed in reference.feeds} == {(6, 2)} and not reference.warnings


def test_cost_counts_products_and_the_largest_tensor():
    cost = solver_for(lambda x: tf.tile(x @ tf.ones([8, 4]), [1, 10]), x=[None, 8]).cost({"x": (3, 8)})
    assert (cost.products, cost.largest) == (3 * 4 * 8, 3 * 40)


def test_no_input_is_generated_beyond_the_memory_bound():
    graph = trace(lambda x: tf.reduce_sum(tf.tile(x, [2**15, 2**15])), {"x": floats(1, 1)})
    report = tfrewrite.rewrite(*graph, target="lists", verify=True).report
    assert report.status == "incomplete" and "512 MiB" in report.message


@pytest.mark.parametrize(
    ("program", "example", "is_wanted"),
    [
        (lambda x: x * 2, floats(2, 8, 8), lambda x: 200 < x.max() <= 255),
        (lambda x: x * 2, floats(1, 400), lambda x: x.min() < -20000),
        (lambda x: tf.sin(x), floats(3), lambda x: x.min() > 1e9),
        (lambda x: x % 1000, np.int64([1, 2]), lambda x: x.max() > 2**53),
        (lambda x: tf.where(tf.math.is_nan(x), 0.0, x), floats(4), lambda x: np.isnan(x).any()),
        (lambda x: tf.boolean_mask(x, x > -5), floats(40), lambda x: (x < -5).all()),
    ],
    ids=["pixels", "samples", "timestamps", "large ids", "missing", "nothing selected"],
)
def test_values_that_users_have_are_among_the_inputs(program, example, is_wanted):
    reference = reference_for(trace(program, {"x": example}, {"x": example.shape}))
    assert any(is_wanted(feed.arrays["x"]) for feed in reference.feeds)


@pytest.mark.parametrize("in_loop", [False, True])
def test_original_runs_without_optimizers(tmp_path, in_loop):
    """Grappler multiplies by the reciprocal, and 41 * (1 / 41) is below 1."""
    floored = tf.function(lambda x: tf.floor(x / 41), autograph=False)
    model = save_program(tmp_path / "m", (lambda x: tf.map_fn(floored, x)) if in_loop else floored, x=[None])
    feed = Feed("serving_default", {"x": np.float32([41, 82])}, "real")
    assert reference_for(model, [feed]).answers[0]["y"].tolist() == [1, 2]


def test_real_inputs_add_to_the_generated_ones():
    graph, real = trace(lambda x: x + 1, {"x": floats(2)}), [{"x": floats(5)}]
    both, alone = (
        tfrewrite.rewrite(*graph, target="lists", verify_inputs=real, generate_inputs=on).report.verification["runs"]
        for on in (True, False)
    )
    assert alone == 2 < both


@pytest.mark.parametrize(
    ("array", "kind"), [(np.zeros(2, [("a", "f4")]), "structured"), (np.array([{}, {}], object), "Python objects")]
)
def test_odd_array_is_named(tmp_path, array, kind):
    np.savez(tmp_path / "real.npz", x=array)
    model = save_program(tmp_path / "m", lambda x: x + 1, x=[None])
    assert_refused(run_cli(model, "--target=lists", f"--verify_inputs={tmp_path / 'real.npz'}"), "'x'", kind)
