"""Helpers for the rules that are written as plain TensorFlow."""

from __future__ import annotations

from typing import Any

import tensorflow as tf


def sizes(x: Any) -> list[Any]:
    """Each dimension of a tensor of known rank: a Python number where it is static, and else a scalar tensor."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


def failing_if(is_bad: Any, x: Any) -> Any:
    """`x`, or an error at run time if any of `is_bad` is true.

    The converter drops Assert, but TensorFlow and LiteRT both check the index of a Gather.
    """
    zero = tf.gather([0], tf.cast(tf.reduce_any(tf.reshape(is_bad, [-1])), tf.int32))
    # Not a Reshape that depends on it: the converter merges that with the next one, and the check is gone.
    return tf.gather(tf.expand_dims(x, 0), zero)
