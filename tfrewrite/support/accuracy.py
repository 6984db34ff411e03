"""What quantization costs, as the quantizer finds it and the report tells it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class OutputError:
    name: str
    error: float
    """The root mean square of the difference, over the float answers' deviation between inputs. For integers, the
    share that differ."""
    largest: float | None
    """The largest difference, for floats."""
    follows_input: bool
    best_class: float | None
    """For scores, the share of the rows whose best class agrees."""
    is_decoded: bool
    """Whether it holds a decoder's tokens, which are counted as whole sequences."""

    def __str__(self) -> str:
        if self.largest is None:
            return f"'{self.name}' differs in {self.error:.1%} of its {'sequences' if self.is_decoded else 'values'}"
        classes = "" if self.best_class is None else f" (the best class agrees in {self.best_class:.1%})"
        return f"'{self.name}' is off by {self.error:.2%} of what it varies between inputs{classes}"


@dataclass(frozen=True)
class Loss:
    """What rounding to integers does to one tensor by itself."""

    tensor: str
    holds: str
    """`values`, or the `weights` of the op that makes it."""
    dtype: str
    error: float
