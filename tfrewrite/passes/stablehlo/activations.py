"""Recognises an activation by its values, since each version of JAX spells it with other ops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.passes.stablehlo.arrays import Array

_MAGNITUDES = np.concatenate([np.arange(1024) / 64, np.logspace(-12, 12, 240)])
_POINTS = np.concatenate([-_MAGNITUDES, _MAGNITUDES]).astype(np.float32)
_ACTIVATIONS = (tf.sigmoid, tf.nn.gelu, functools.partial(tf.nn.gelu, approximate=True))


def curve_of(function: Callable[..., Tensor], operands: Sequence[Array]) -> tuple[Array, Tensor] | None:
    """See `Array.curve`."""
    varying = [each for each in operands if each.scalar is None]
    roots = {each.curve[0] if each.curve else each for each in varying}
    if len(roots) != 1 or (root := roots.pop()).dtype != tf.float32 or tf.executing_eagerly():
        return None
    with tf.init_scope():
        samples = (x.curve[1] if x.curve else tf.constant(_POINTS if x is root else x.value.flat[0]) for x in operands)  # type: ignore[union-attr]
        return root, function(*samples)


def activation_with(samples: Tensor) -> Callable[[Tensor], Tensor] | None:
    if samples.dtype != tf.float32:
        return None
    found = samples.numpy()
    return next((each for each, wanted, room in _references() if (np.abs(found - wanted) <= room).all()), None)


@functools.cache
def _references() -> list[tuple[Any, np.ndarray, np.ndarray]]:
    """Each with its samples, and with how far float32 may round them."""
    with tf.init_scope():
        exact = [each(tf.constant(_POINTS, tf.float64)).numpy() for each in _ACTIVATIONS]
    scales = (np.zeros(()), np.minimum(np.abs(_POINTS), 8), np.minimum(np.abs(_POINTS), 8))
    return [(f, y, 2e-6 * np.abs(y) + 3e-7 * scale + 1e-30) for f, y, scale in zip(_ACTIVATIONS, exact, scales)]
