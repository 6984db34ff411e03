"""One step of each of TensorFlow's optimizers, as plain TensorFlow.

Each takes its op's operands and attributes by name, and returns the new values of the op's variables, in their order.
"""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace as Operands
from typing import Any

import tensorflow as tf

from tfrewrite.ops import Tensor


def _momentum(o: Operands) -> Any:
    velocity = o.accum * o.momentum + o.grad
    return o.var - o.lr * (o.grad + velocity * o.momentum if o.use_nesterov else velocity), velocity


def _keras_momentum(o: Operands) -> Any:
    velocity = o.accum * o.momentum - o.grad * o.lr
    return o.var + (velocity * o.momentum - o.grad * o.lr if o.use_nesterov else velocity), velocity


def _adadelta(o: Operands) -> Tensor:
    squares = _averaged(o.accum, o.grad * o.grad, o.rho)
    update = tf.sqrt(o.accum_update + o.epsilon) / tf.sqrt(squares + o.epsilon) * o.grad
    return o.var - update * o.lr, squares, _averaged(o.accum_update, update * update, o.rho)


def _adagrad(o: Operands) -> Tensor:
    squares = o.accum + o.grad * o.grad if o.update_slots else o.accum
    return o.var - o.grad * o.lr / (tf.sqrt(squares) + getattr(o, "epsilon", 0.0)), squares


def _adagrad_dual_averaging(o: Operands) -> Tensor:
    total, squares = o.gradient_accumulator + o.grad, o.gradient_squared_accumulator + o.grad * o.grad
    steps = tf.cast(o.global_step, total.dtype)
    return -o.lr * _shrunk(total, steps * o.l1) / (o.l2 * steps * o.lr + tf.sqrt(squares)), total, squares


def _proximal(var: Any, gradient: Any, rate: Any, o: Operands) -> Any:
    return _shrunk(var - gradient * rate, rate * o.l1) / (1 + o.l2 * rate)


def _proximal_descent(o: Operands) -> Any:
    return (_proximal(o.var, o.delta if hasattr(o, "delta") else o.grad, o.alpha, o),)


def _proximal_adagrad(o: Operands) -> Tensor:
    squares = o.accum + o.grad * o.grad
    return _proximal(o.var, o.grad, o.lr / tf.sqrt(squares), o), squares


def _follow_the_leader(o: Operands) -> Tensor:
    squares, scale = o.accum + o.grad * o.grad, o.lr if o.multiply_linear_by_lr else 1.0
    old, new = (tf.pow(each, -o.lr_power) * (scale / o.lr) for each in (o.accum, squares))
    linear = o.linear + (o.grad + 2 * getattr(o, "l2_shrinkage", 0.0) * o.var) * scale - (new - old) * o.var
    var = -_shrunk(linear, o.l1 * scale) / (new + 2 * o.l2 * scale)
    return tf.where(tf.abs(linear) > o.l1 * scale, var, 0.0), squares, linear


def _amsgrad(o: Operands) -> Tensor:
    mean, squares = _averaged(o.m, o.grad, o.beta1), _averaged(o.v, o.grad * o.grad, o.beta2)
    peak, rate = tf.maximum(o.vhat, squares), o.lr * tf.sqrt(1 - o.beta2_power) / (1 - o.beta1_power)
    return o.var - mean * rate / (tf.sqrt(peak) + o.epsilon), mean, squares, peak


def _adamax(o: Operands) -> Tensor:
    mean, peak = _averaged(o.m, o.grad, o.beta1), tf.maximum(o.beta2 * o.v, tf.abs(o.grad))
    return o.var - o.lr / (1 - o.beta1_power) * (mean / (peak + o.epsilon)), mean, peak


def _rmsprop(o: Operands) -> Tensor:
    squares = _averaged(o.ms, o.grad * o.grad, o.rho)
    means = [_averaged(o.mg, o.grad, o.rho)] if hasattr(o, "mg") else []
    variance = squares - means[0] * means[0] if means else squares
    velocity = o.mom * o.momentum + o.grad * o.lr / tf.sqrt(variance + o.epsilon)
    return o.var - velocity, *means, squares, velocity


def _by_sign(o: Operands) -> Tensor:
    mean = _averaged(o.m, o.grad, o.beta)
    agreement = o.sign_decay * tf.sign(o.grad) * tf.sign(mean)
    factor = tf.exp(o.logbase * agreement) if hasattr(o, "logbase") else o.alpha + agreement
    return o.var - o.lr * factor * o.grad, mean


def _averaged(average: Any, sample: Any, decay: Any) -> Any:
    return average + (sample - average) * (1 - decay)


def _shrunk(x: Tensor, by: Tensor) -> Tensor:
    return tf.sign(x) * tf.maximum(tf.abs(x) - tf.maximum(by, 0.0), 0.0)


STEPS: dict[str, Callable[[Operands], Any]] = {
    "Momentum": _momentum,
    "KerasMomentum": _keras_momentum,
    "Adadelta": _adadelta,
    "Adagrad": _adagrad,
    "AdagradV2": _adagrad,
    "AdagradDA": _adagrad_dual_averaging,
    "ProximalGradientDescent": _proximal_descent,
    "ProximalAdagrad": _proximal_adagrad,
    "Ftrl": _follow_the_leader,
    "FtrlV2": _follow_the_leader,
    "AdamWithAmsgrad": _amsgrad,
    "AdaMax": _adamax,
    "RMSProp": _rmsprop,
    "CenteredRMSProp": _rmsprop,
    "AddSign": _by_sign,
    "PowerSign": _by_sign,
}
"""By what follows `Apply` in the op's name."""
