"""Loops, branches and checks. Each becomes straight-line code where its count or condition is static."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import tensorflow as tf

from tfrewrite.ops import Tensor
from tfrewrite.ops.shapes import sizes


def failing_if(is_bad: Tensor, x: Tensor) -> Tensor:
    """`x`, or an error at run time if any of `is_bad` is true.

    The converter drops Assert, but TensorFlow and LiteRT both check the index of a Gather.
    """
    zero = tf.gather([0], tf.cast(tf.reduce_any(tf.reshape(is_bad, [-1])), tf.int32))
    # Not a Reshape that depends on it: the converter merges that with the next one, and the check is gone.
    return tf.gather(tf.expand_dims(x, 0), zero)


MAX_UNROLLED_STEPS = 6


def repeat(count: Any, step: Callable[..., Sequence[Any]], *state: Any) -> Sequence[Any]:
    """`state = step(k, *state)` for each k below `count`. A few steps become straight-line code, with a Python k."""
    if isinstance(count, int) and count <= MAX_UNROLLED_STEPS:
        return reduce(lambda now, k: tuple(step(k, *now)), range(count), state)
    return iterate(lambda k, *_: k < count, step, *state)


def iterate(goes_on: Callable[..., Tensor], step: Callable[..., Sequence[Tensor]], *state: Tensor) -> Sequence[Tensor]:
    """`state = step(k, *state)` while `goes_on(k, *state)`. A step keeps the sizes, provably or not."""

    def body(k: Tensor, *now: Tensor) -> list[Tensor]:
        return [k + 1, *(_shaped_like(new, old) for new, old in zip(step(k, *now), now, strict=True))]

    return list(tf.while_loop(goes_on, body, [0, *state])[1:])


def _shaped_like(new: Tensor, old: Tensor) -> Tensor:
    return new if new.shape.is_subtype_of(old.shape) else tf.reshape(new, sizes(old))


def choose(condition: Tensor, if_true: Callable[[], Tensor], if_false: Callable[[], Tensor]) -> Tensor:
    """Only one side is traced for a Python bool."""
    if isinstance(condition, bool):
        return if_true() if condition else if_false()
    return tf.cond(condition, if_true, if_false)


def repeat_while(
    condition: Callable[[Tensor], Tensor], step: Callable[..., Tensor], counter: Tensor, *state: Tensor
) -> list[Tensor]:
    """The state after a loop over a counter and vectors. It is unrolled if the counter is a Python number."""
    if isinstance(counter, int):
        while condition(counter):
            counter, *state = step(counter, *state)
        return list(state)
    shapes = [tf.TensorShape([]), *(tf.TensorShape([None]).concatenate(each.shape[1:]) for each in state)]
    return list(tf.while_loop(lambda now, *_: condition(now), step, (counter, *state), tuple(shapes))[1:])
