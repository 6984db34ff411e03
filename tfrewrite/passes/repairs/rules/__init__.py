"""The rules, one family a file. Importing a file enters its rules; those for one op are tried in this order."""

from tfrewrite.passes.litert import zero_products  # noqa: F401
from tfrewrite.passes.repairs.rule import RULES
from tfrewrite.passes.repairs.rules import (  # noqa: F401
    audio,
    cells,
    complex_values,
    composites,
    convolutions,
    debugging,
    error_function,
    fourier,
    gradients,
    high_ranks,
    integers,
    sampling,
    slicing,
    small_types,
    suppression,
    transcendental,
    windows,
)

__all__ = ["RULES"]
