"""Makes the StableHLO modules in this folder: python testdata/jax/make.py. It needs jax, and not TensorFlow.

Each file is what jax2tf puts into the `module` attribute of an XlaCallModule.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import export, lax
from zoo import GROUPS

HERE = Path(__file__).parent
WEIGHTS = np.random.default_rng(0).normal(size=(3, 400)).astype(np.float32)


def derived(x):
    return jnp.concatenate([x, 2 * x]), x.reshape(-1) / x.shape[0]


def attention(x):
    scores = jnp.einsum("btd,bsd->bts", x, x)
    is_past = jnp.tril(jnp.ones(scores.shape[1:], bool))
    return jax.nn.softmax(jnp.where(is_past, scores, -1e9)) @ x


def platforms(x):
    return lax.platform_dependent(x, tpu=lambda x: x * 3, cpu=lambda x: x * 2, default=lambda x: x * 4)


MODULES = {
    "derived": (derived, "b,3", ["cpu"]),
    "attention": (attention, "b,t,3", ["cpu"]),
    "platforms": (platforms, "b,3", ["tpu", "cpu", "cuda"]),
    "pairs": (lambda x: x.reshape(-1, 2, 3).sum(1), "2*b,3", ["cpu"]),
    "step": (lambda x: jnp.tanh(jnp.cumsum(x, 0)), "b,3", ["cpu"]),
    "erf": (lambda x: lax.erf(x @ WEIGHTS), "b,3", ["cpu"]),
    "top_k": (lambda x: lax.top_k(x, 2)[0], "b,3", ["cpu"]),
    "pool_gradient": (
        jax.grad(lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (1, 2), (1, 1), "VALID").sum()),
        "b,3",
        ["cpu"],
    ),
    **{name: (lambda x, each=each: [f(x) for f in each], "b,t,6", ["cpu"]) for name, each in GROUPS.items()},
}

if __name__ == "__main__":
    jax.config.update("jax_traceback_in_locations_limit", 0)  # or the modules would hold this file's path
    for name, (function, shape, targets) in MODULES.items():
        spec = jax.ShapeDtypeStruct(export.symbolic_shape(shape), np.float32)
        exported = export.export(jax.jit(function), platforms=targets)(spec)
        (HERE / f"{name}.mlirbc").write_bytes(exported.mlir_module_serialized)
