"""Formulas in plain TensorFlow, made only of ops that LiteRT has. Rules trace them into a model."""

from typing import Any, TypeAlias

Tensor: TypeAlias = Any
"""A `tf.Tensor` while a formula is traced, or a constant that TensorFlow takes for one."""

Size: TypeAlias = Any
"""A Python number where it is static, and else an int32 scalar tensor."""
