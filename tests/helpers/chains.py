"""Random chains of ordinary ops. A chain is its seed, and is valid for any size of its unknown dimensions."""

import random

import numpy as np
import tensorflow as tf

ACTIVATIONS = [
    *(tf.nn.relu, tf.nn.relu6, tf.tanh, tf.sigmoid, tf.nn.elu, tf.nn.selu, tf.nn.softplus, tf.nn.softsign, tf.nn.silu),
    *(tf.nn.gelu, tf.nn.leaky_relu, tf.abs, tf.negative, tf.square, tf.sin, tf.cos, tf.math.erf, tf.identity),
    *(tf.nn.softmax, tf.nn.log_softmax, tf.sign, tf.floor, tf.round, tf.ones_like, tf.zeros_like, tf.math.log_sigmoid),
    lambda x: tf.exp(-tf.abs(x)),
    lambda x: tf.math.rsqrt(tf.abs(x) + 0.1),
    lambda x: tf.sqrt(tf.abs(x)),
    lambda x: tf.math.log1p(tf.abs(x)),
    lambda x: x * tf.nn.relu6(x + 3) / 6,
    lambda x: tf.nn.gelu(x, approximate=True),
]
BINARY = [
    *(tf.add, tf.add, tf.subtract, tf.multiply, tf.multiply, tf.maximum, tf.minimum, tf.math.squared_difference),
    lambda a, b: a / (tf.abs(b) + 0.5),
    tf.math.divide_no_nan,
    tf.math.multiply_no_nan,
    lambda a, b: tf.where(a > b, a, 0.5 * b),
    lambda a, b: tf.cast(a <= b, tf.float32),
]
REDUCTIONS = [tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_min, tf.reduce_logsumexp, tf.math.reduce_variance]


class Chain:
    def __init__(self, seed):
        self.seed, self.name = seed, f"c{seed}"
        rng = random.Random(seed)
        share = rng.choice([0, 0.4, 1])
        self.shape = [None if rng.random() < share else rng.choice([1, 2, 3, 4]) for _ in range(rng.randint(1, 4))]
        self.shape[-1] = rng.choice([self.shape[-1], 1, 3, 4])
        self.steps = []

    def value(self, run):
        rng = np.random.default_rng([self.seed, run])
        shape = [size or (1 if run == 1 else int(rng.integers(1, 6))) for size in self.shape]
        return 2 * rng.standard_normal(shape, np.float32)

    def __call__(self, x):
        self._rng, self._earlier, self.steps = random.Random(-self.seed - 1), [], []
        kinds = (
            [name for name in dir(self) if name.startswith("step_")] + ["step_constant"] * 6 + ["step_activation"] * 3
        )
        length = self._rng.randint(2, 6)
        while len(self.steps) < length:
            x = x if x.shape.rank else x[None]
            self._earlier.append(x)
            if (y := getattr(self, kind := self._rng.choice(kinds))(x)) is not None and y.shape.rank <= 5:
                self.steps.append(f"{kind[5:]}:{y.op.type}{y.shape.as_list()}")
                x = y
        return x

    def _weights(self, *shape):
        rng = np.random.default_rng(self._rng.randrange(2**30))
        special = self._rng.choice([None] * 6 + [0, 1, -1, 2])
        return np.float32(rng.standard_normal(shape) if special is None else np.full(shape, special))

    def _axis(self, x):
        return self._rng.randrange(-x.shape.rank, x.shape.rank)

    def _axes(self, x):
        return self._rng.sample(range(x.shape.rank), self._rng.randint(1, x.shape.rank))

    def _flag(self):
        return self._rng.random() < 0.5

    def step_activation(self, x):
        return self._rng.choice(ACTIVATIONS)(x)

    def step_constant(self, x):
        sizes = [self._rng.choice([1, size or 1]) for size in x.shape][self._rng.randint(0, x.shape.rank) :]
        if self._rng.random() < 0.1:  # the constant broadcasts the operand
            sizes = [self._rng.choice([1, 2]), *(3 if size == 1 else 1 for size in x.shape)]
        operands = [x, tf.constant(self._weights(*sizes))]
        return self._rng.choice(BINARY)(*operands[:: self._rng.choice([1, 1, -1])])

    def step_residual(self, x):
        other = self._rng.choice([x, *(each for each in self._earlier[-2:] if _is_elementwise_of(x, each))])
        return self._rng.choice(BINARY)(x, self._rng.choice(ACTIVATIONS)(other))

    def step_centre(self, x):
        return self._rng.choice(BINARY)(x, self._rng.choice(REDUCTIONS)(x, self._axes(x), keepdims=True))

    def step_reduce(self, x):
        return self._rng.choice(REDUCTIONS)(x, self._axes(x), keepdims=self._flag())

    def step_normalize(self, x):
        axes = self._rng.choice([None, -1, self._axes(x)])
        return tf.math.l2_normalize(x, axes, self._rng.choice([1e-12, 1e-4])) if self._flag() else x / (tf.norm(x) + 1)

    def step_clip(self, x):
        return tf.clip_by_value(x, *self._rng.choice([(0, 6), (-1, 1), (0, 1), (-0.3, 2)]))

    def step_dense(self, x):
        if x.shape[-1]:
            weights = self._weights(x.shape[-1], self._rng.choice([1, 2, 4]))
            return tf.matmul(x, weights) if x.shape.rank > 1 and self._flag() else tf.tensordot(x, weights, 1)

    def step_product(self, x):
        if x.shape.rank > 1:
            first = self._flag()
            return tf.matmul(x, tf.tanh(x), transpose_a=first, transpose_b=not first)

    def step_left_product(self, x):
        if x.shape.rank > 1 and x.shape[-2]:
            return tf.matmul(self._weights(self._rng.choice([1, 3]), x.shape[-2]), x)

    def step_bias(self, x):
        if x.shape.rank > 1 and x.shape[-1]:
            return tf.nn.bias_add(x, self._weights(x.shape[-1]))

    def step_window(self, x):
        if x.shape.rank not in (3, 4) or not x.shape[-1]:
            return None
        images, size, stride = x if x.shape.rank == 4 else x[:, None], self._rng.randint(1, 3), self._rng.randint(1, 2)
        padding = "SAME"
        if self._flag():
            images, padding = (
                tf.pad(images, [[0, 0], [size - 1, 0], [self._rng.randint(0, 1), size - 1], [0, 0]]),
                "VALID",
            )
        kind, weights = self._rng.randrange(5), self._weights(size, size, x.shape[-1], self._rng.randint(1, 2))
        if kind == 0:
            return tf.nn.conv2d(images, weights, stride, padding)
        if kind == 1:
            return tf.nn.depthwise_conv2d(images, weights, [1, stride, stride, 1], padding)
        if kind == 2:
            return tf.nn.convolution(images, weights, padding="SAME", dilations=2)
        return (tf.nn.max_pool2d, tf.nn.avg_pool2d)[kind - 3](images, size, stride, padding)

    def step_resize(self, x):
        if x.shape.rank == 4:
            return tf.image.resize(x, [self._rng.randint(1, 5), 3], self._rng.choice(["bilinear", "nearest"]))

    def step_transpose(self, x):
        return tf.transpose(x, self._rng.sample(range(x.shape.rank), x.shape.rank))

    def step_reshape(self, x):
        forms = [[-1], [-1, 1], [1, -1], [tf.shape(x)[0], -1], [-1, x.shape[-1] or 1]]
        return tf.reshape(x, self._rng.choice(forms))

    def step_expand(self, x):
        return tf.expand_dims(x, self._axis(x))

    def step_squeeze(self, x):
        if ones := [axis for axis, size in enumerate(x.shape) if size == 1]:
            return tf.squeeze(x, self._rng.choice(ones))

    def step_slice(self, x):
        cuts = [
            slice(None),
            slice(None),
            0,
            -1,
            slice(None, 1),
            slice(None, None, -1),
            slice(None, None, 2),
            slice(-2, None),
        ]
        chosen = [self._rng.choice(cuts) for _ in range(self._rng.randint(1, x.shape.rank))]
        return x[tuple(chosen if self._flag() else [..., *chosen, *[None] * self._flag()])]

    def step_join(self, x):
        parts = [x, self._rng.choice(ACTIVATIONS)(x)]
        return self._rng.choice([tf.concat, tf.stack])(parts[: self._rng.randint(1, 2)], self._axis(x))

    def step_split(self, x):
        if x.shape[axis := self._axis(x)]:
            parts = tf.unstack(x, axis=axis) if self._flag() else tf.split(x, x.shape[axis], axis)
            return self._rng.choice([tf.add_n, lambda each: each[-1], lambda each: tf.stack(each[::-1])])(parts)

    def step_pad(self, x):
        paddings = [[self._rng.randint(0, 1), self._rng.randint(0, 1)] for _ in x.shape]
        return (
            tf.pad(x, paddings, "SYMMETRIC")
            if self._flag()
            else tf.pad(x, paddings, constant_values=self._rng.choice([0, 2]))
        )

    def step_tile(self, x):
        if self._flag():
            return tf.broadcast_to(x, tf.concat([[2], tf.shape(x)], 0))
        return tf.tile(x, [self._rng.randint(1, 2) for _ in x.shape])

    def step_gather(self, x):
        axis = self._axis(x)
        return tf.gather(x, self._rng.choice([0, [0], [0, 0], [[0]], tf.shape(x)[axis] - 1]), axis=axis)

    def step_along(self, x):
        axis = self._axis(x)
        forms = [
            lambda: tf.reverse(x, [axis]),
            lambda: tf.roll(x, 1, axis),
            lambda: tf.cumsum(x, axis, self._flag(), self._flag()),
            lambda: tf.nn.softmax(x, axis),
            lambda: tf.sort(x, axis),
            lambda: tf.cast(tf.argmax(x, axis), tf.float32),
            lambda: tf.one_hot(tf.argmin(x, axis), 3),
            lambda: tf.math.top_k(x, 1)[0],
        ]
        return self._rng.choice(forms)()

    def step_integers(self, x):
        numbers = tf.cast(x * 3, self._rng.choice([tf.int32, tf.int64]))
        forms = [lambda n: n // 2, lambda n: n % -3, lambda n: n * 2 + 1, lambda n: tf.abs(n), lambda n: n > 0]
        return tf.cast(self._rng.choice(forms)(numbers), tf.float32)


def _is_elementwise_of(x, earlier):
    return x is earlier or (
        len(x.op.inputs) == 1 and x.op.inputs[0] is earlier and x.op.type in ("Relu", "Tanh", "Neg", "Abs")
    )
