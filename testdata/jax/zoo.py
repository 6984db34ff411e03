"""Functions of x[batch, time, 6] that cover what JAX emits, by group. `make.py` exports each group as one module."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn, random

_RNG = np.random.default_rng(1)
W, TABLE, KERNEL = (_RNG.normal(size=shape).astype(np.float32) / 2 for shape in ((6, 6), (40, 6), (3, 6, 4)))
MASK = _RNG.random((40, 6)) > 0.5


def ids(x, count=40):
    return jnp.floor(jnp.abs(x[..., 0]) * 8).astype(jnp.int32) % count


def over_time(step, x, **options):
    return lax.scan(step, x[:, 0], x.swapaxes(0, 1), **options)[1]


def cell(h, x):
    return jnp.tanh(h @ W + x), h


def decode(x):
    def step(state):
        i, h, tokens = state
        token = jnp.argmax(h @ TABLE.T, -1)
        return i + 1, jnp.asarray(TABLE)[token], tokens.at[:, i].set(token)

    start = 0, x[:, 0], jnp.zeros(x.shape[:2], jnp.int32)
    return lax.while_loop(lambda s: (s[0] < x.shape[1]) & (s[1].sum() < 9), step, start)[2]


def cached(x):
    def step(i, state):
        cache = lax.dynamic_update_slice(state[0], lax.dynamic_slice_in_dim(x, i, 1, 1), (0, i, 0))
        return cache, state[1] + cache.sum(1)

    return lax.fori_loop(0, x.shape[1], step, (jnp.zeros_like(x), x[:, 0]))[1]


def conv(x, kernel, strides, padding, **options):
    return lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=("NWC", "WIO", "NWC"), **options)


def picture(x):
    return jnp.stack([x, x * x], -1)


GROUPS = {
    "formulas": [
        *(nn.gelu, lambda x: nn.gelu(x, False), nn.silu, nn.softplus, nn.elu, nn.relu6, nn.hard_swish, nn.log_sigmoid),
        *(nn.softmax, nn.log_softmax, lambda x: nn.softmax(x, 1), nn.standardize, lambda x: nn.logsumexp(x, (1, 2))),
        *(lax.erf, jnp.cbrt, jnp.arcsinh, jnp.round, lambda x: lax.round(x * 2), lambda x: x % 0.75, jnp.sign),
        lambda x: (x * 2e9).astype(jnp.int32),
        lambda x: lax.div(ids(x) - 9, ids(x, 3) - 1) + lax.rem(ids(x) - 9, ids(x, 3) - 1),
        lambda x: lax.shift_right_logical(-ids(x), ids(x)) ^ (ids(x) << ids(x)) | (-ids(x) >> ids(x)),
        lambda x: lax.clz(ids(x)) + lax.population_count(ids(x)),
        lambda x: jnp.var(x, 1) + jnp.any(x > 1, 1) + jnp.prod(jnp.tanh(x), 1),
    ],
    "indices": [
        lambda x: jnp.take(TABLE, ids(x), 0),
        lambda x: jnp.nan_to_num(jnp.take(TABLE, ids(x) * 9 - 50, 0), nan=7),
        lambda x: jnp.asarray(MASK)[ids(x), ids(x, 6)],
        lambda x: jnp.take_along_axis(x, ids(x, 6)[..., None], 2),
        lambda x: x[jnp.arange(x.shape[0]), ids(x[:, 0], x.shape[1])],
        lambda x: jax.vmap(lambda row, i: lax.dynamic_slice(row, (0, i), (1, 3)))(x, ids(x[:, 0], 9)),
        lambda x: x[:, -1] + x[:, ::-1][:, 0] + x[:, ::2].sum(1) + jnp.roll(x, 1, 1)[:, 0],
        lambda x: x.at[:, 0].add(1).at[..., ids(x[0, 0], 9)].set(2),
        lambda x: jnp.zeros((8, 6)).at[ids(x, 11)].add(x) + jnp.zeros((8, 6)).at[ids(x, 11)].max(x),
        lambda x: x.at[jnp.arange(x.shape[0]), ids(x[:, 0], x.shape[1])].set(5),
        lambda x: nn.one_hot(ids(x, 5), 4),
        lambda x: lax.pad(x, 1.5, ((0, 0, 0), (2, 1, 1), (-1, 2, 2))),
        lambda x: jnp.tile(jnp.pad(x, ((0, 0), (1, 1), (0, 0)), "edge"), (1, 2, 1)).reshape(x.shape[0], -1),
    ],
    "orders": [
        lambda x: jnp.sort(x, 1) + jnp.argsort(jnp.round(x), descending=True),
        lambda x: jnp.lexsort((x, jnp.round(x[..., ::-1]))),
        lambda x: jnp.argmin(x, 1) + jnp.argmax(x > 0, 1) + jnp.argmax(jnp.round(x).astype(jnp.int32), 1),
        lambda x: lax.top_k(x, 2)[1],
        lambda x: jnp.searchsorted(jnp.linspace(-2, 2, 9), x),
        lambda x: jnp.median(x, 2),
        lambda x: jnp.cumsum(x, 1) + lax.cummin(x, 1, reverse=True) + lax.cummax(x, 2) + jnp.cumprod(jnp.tanh(x), 1),
    ],
    "windows": [
        lambda x: conv(x, KERNEL, (1,), "SAME", rhs_dilation=(2,)),
        lambda x: conv(x, KERNEL, (2,), [(2, 0)]),
        lambda x: conv(x, KERNEL, (2,), "SAME"),
        lambda x: conv(x, KERNEL[:, :, :1].swapaxes(1, 2), (1,), "SAME", feature_group_count=6, rhs_dilation=(2,)),
        lambda x: lax.conv_transpose(x, KERNEL, (2,), "SAME"),
        lambda x: lax.conv(picture(x).transpose(0, 3, 1, 2), KERNEL.reshape(4, 2, 3, 3), (1, 2), "SAME"),
        lambda x: lax.reduce_window(picture(x), -jnp.inf, lax.max, (1, 3, 2, 1), (1, 2, 2, 1), "SAME"),
        lambda x: lax.reduce_window(x, 0.0, lax.add, (1, 3, 1), (1, 1, 1), "SAME"),
        lambda x: lax.reduce_window(ids(x), 0, lax.add, (1, 2), (1, 1), ((0, 0), (2, 0)), window_dilation=(1, 2)),
        lambda x: jax.image.resize(x, (*x.shape[:2], 9), "linear"),
        lambda x: jnp.fft.irfft(jnp.fft.rfft(x, 8) * 1j) + jnp.abs(jnp.fft.fft(x, 8)),
    ],
    "loops": [
        lambda x: over_time(cell, x),
        lambda x: over_time(cell, x, reverse=True),
        lambda x: lax.map(lambda row: row @ W, x),
        lambda x: jax.grad(lambda x: over_time(cell, x).sum())(jnp.tanh(x) / 4),
        lambda x: lax.switch(ids(x[0, 0], 5), [jnp.tanh, jnp.abs, lambda x: x @ W], x),
        lambda x: lax.cond(x.sum() > 0, lambda: x[:, 0], lambda: x.max(1)),
        lambda x: lax.fori_loop(0, 5, lambda i, total: total + x[:, i], x[:, 0]),
        decode,
        cached,
    ],
    "random": [
        lambda x: random.uniform(random.key(ids(x[0, 0])), x.shape),
        lambda x: random.normal(random.split(random.key(1))[1], x.shape),
        lambda x: random.randint(random.key(2), x.shape[:2], 0, 10),
    ],
}
