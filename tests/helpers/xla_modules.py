"""XlaCallModule nodes, from the modules that JAX wrote into testdata and from text."""

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from tests.helpers.command import TESTDATA
from tfrewrite.support.tf_private import xla_call


def jax_module(name):
    return (TESTDATA / "jax" / f"{name}.mlirbc").read_bytes()


def text_module(signature, body, vhlo_version="1.0.0"):
    main = f"func.func public @main{signature} {{\n{body}\n}}"
    return xla_call.serialize(f"module attributes {{jax.uses_shape_polymorphism = true}} {{ {main} }}", vhlo_version)


def call_module(module, *args, ranks=(2,), dtype=tf.float32, **attrs):
    """`ranks` has an entry for each result. The node is called `call`."""
    attrs = {"version": 10, "platforms": ["CPU"], "Sout": [[None] * rank for rank in ranks], **attrs}
    results = gen_xla_ops.xla_call_module(list(args), module=module, Tout=[dtype] * len(ranks), name="call", **attrs)
    return results[0] if len(results) == 1 else results
