import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import LiteRunner, assert_same, convert, floats, ints, run_saved_model
from tests.helpers.command import save_program
from tfrewrite.passes.repairs.rules import variables
from tfrewrite.support import tf_private

SETTINGS = {"lr_power": -0.4, "global_step": 3, "rho": 0.9, "l1": 0.3, "l2": 0.2, "momentum": 0.8, "epsilon": 0.01}
(OPTIMIZERS,) = (rule.ops for rule in variables.RULES if rule.apply is variables.optimizer_step)


def converted_and_original(folder, root, program):
    save_program(folder, program, root, x=[None, 3], rows=tf.TensorSpec([None], tf.int32))
    return LiteRunner(convert(tfrewrite.rewrite(folder))), lambda feeds: run_saved_model(folder, feeds)


def assert_trains_alike(folder, root, program, rows):
    run, original = converted_and_original(folder, root, program)
    feeds = [{"x": floats(4, 3) * scale, "rows": ints(rows)} for scale in (1, -0.5)]
    for feed, wanted in zip(feeds, original(feeds)):
        assert_same(run(**feed), wanted, 2e-5, 2e-5)
    return run


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.slow
def test_optimizers(tmp_path, is_sparse):
    root, steps = tf.Module(), []
    for op in (op for op in OPTIMIZERS if ("Sparse" in op) == is_sparse):
        op_def = tf_private.op_def(op)
        switches = [attr.name for attr in op_def.attr if attr.type == "bool" and attr.name != "use_locking"]
        for attrs in [{}, *({name: not attr} for name in switches for attr in [name == "update_slots"])]:
            slots = [arg.name for arg in op_def.input_arg if arg.type == tf.resource]
            held = {name: tf.Variable(floats(4, 3) / 4 + 2 * (name not in ("var", "mg"))) for name in slots}
            steps.append((op, held, attrs))
    root.held = [list(held.values()) for _, held, _ in steps]

    def program(x, rows):
        given = {"indices": rows, **dict.fromkeys(("grad", "delta"), x[1:3] if is_sparse else x)}
        for op, held, attrs in steps:
            given.update({name: variable.handle for name, variable in held.items()})
            names = [arg.name for arg in tf_private.op_def(op).input_arg]
            getattr(tf.raw_ops, op)(**{name: given.get(name, SETTINGS.get(name, 0.6)) for name in names}, **attrs)
        return tf.stack([variable.read_value() for group in root.held for variable in group])

    run = assert_trains_alike(tmp_path, root, program, [3, 1])
    if is_sparse:
        with pytest.raises(RuntimeError):
            run(x=floats(4, 3), rows=ints([1, 1]))


@pytest.mark.slow
def test_updates_in_part(tmp_path):
    root = tf.Module()
    root.v = tf.Variable(floats(5, 3))

    def program(x, rows):
        v, seen = root.v, []
        for kind in ("sub", "mul", "div", "max", "min"):
            getattr(v, f"scatter_{kind}")(tf.IndexedSlices(x[::-1] if kind in ("div", "min") else x, rows))
            seen.append(v.read_value())
        tf.raw_ops.ResourceScatterMul(resource=v.handle, indices=rows, updates=np.float32(0.5))
        v.scatter_nd_add(rows[:, None], x)
        v.scatter_nd_update([[2, 1]], x[0, :1])
        v[1:4:2, 1].assign(x[:2, 0])
        return tf.concat([*seen, v.gather_nd(rows[:, None]), v.read_value()], 0)

    assert_trains_alike(tmp_path, root, program, [3, 1, 3, 0])
