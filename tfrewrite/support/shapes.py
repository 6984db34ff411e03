"""Shapes and tensor types as plain values, which need no TensorFlow."""

from __future__ import annotations

from typing import NamedTuple

Shape = tuple[int | None, ...] | None
"""None is an unknown rank, and an entry of None an unknown dimension."""


class TensorType(NamedTuple):
    dtype: str | None
    """None where a custom op does not say."""
    shape: Shape

    @property
    def is_dynamic(self) -> bool:
        return self.shape is None or None in self.shape

    def __str__(self) -> str:
        return (self.dtype or "?") + format_shape(self.shape)


def format_shape(shape: Shape) -> str:
    return "*" if shape is None else "[" + ",".join("?" if size is None else str(size) for size in shape) + "]"
