"""Bounds the time and the memory that generated inputs may take.

Estimates decide, so that a model gets the same inputs on every machine. The clock only steps in where they are far off.
"""

from __future__ import annotations

from dataclasses import dataclass

from tfrewrite.ir.analysis.size_solver import Cost

MAX_TENSOR_BYTES = 2**29
"""No input is generated for which a tensor of the model is estimated to be larger."""

_SECONDS = 1.5
_WEIGHT_BYTES_PER_SECOND = 5e7
"""The converter takes longer for a large model, and so may the search."""
_PRODUCTS_PER_SECOND, _ELEMENTS_PER_SECOND, _NODES_PER_SECOND = 2e10, 5e8, 2e5
_FAR_OFF = 3


@dataclass
class Budget:
    weight_bytes: int
    nodes: int
    time_limit: float
    _estimated: float = 0.0
    _measured: float = 0.0
    _runs: int = 0

    def seconds_for(self, cost: Cost) -> float:
        elements = cost.elements + self.weight_bytes / 16
        return cost.products / _PRODUCTS_PER_SECOND + elements / _ELEMENTS_PER_SECOND + self.nodes / _NODES_PER_SECOND

    def allows(self, cost: Cost, share: float) -> bool:
        """Whether the runs so far and this one together stay within that share of the budget."""
        seconds = share * (_SECONDS + self.weight_bytes / _WEIGHT_BYTES_PER_SECOND)
        is_in_time = self._measured < min(_FAR_OFF * seconds, self.time_limit / 3)
        return is_in_time and self._estimated + self.seconds_for(cost) <= seconds

    def spend(self, cost: Cost, measured: float) -> None:
        self._estimated += self.seconds_for(cost)
        self._measured += measured if self._runs else 0  # the first run also builds the session
        self._runs += 1


def fits_in_memory(cost: Cost) -> bool:
    return 4 * cost.largest <= MAX_TENSOR_BYTES
