"""Seeded inputs that are likely to suit a signature. Only a run of the original tells which do."""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from tfrewrite.ir.analysis.input_shapes import Clues, Shapes, shapes_to_try
from tfrewrite.runtimes.running import Feed

MAX_GENERATED_BYTES = 2**28
# A batch and a length. They shrink as well as grow, so that stale buffers show, and one loop outlasts several chunks.
ROUNDS = ((2, 3), (1, 1), (3, 7), (1, 70), (2, 2))
FLOAT_STYLES = ("normal", "unit", "above_one")
_INT_STYLES = ("length", "small", "binary", "one", "parts", "range", "zero")
_TEXT_STYLES = ("words", "numbers", "empty")
_WORDS = (b"the", b"a", b"cat", b"Hello world", b"x = f(1);", "été".encode(), b"b", b"to be or not")


@dataclass(frozen=True)
class Recipe:
    """How to make a feed, whatever the sizes of the round."""

    layout: int
    styles: tuple[int, ...]
    """For each input of integers or text that the graph gives no clue to."""
    floats: str = FLOAT_STYLES[0]


class Generator:
    def __init__(
        self, key: str, dtypes: Mapping[str, tf.DType], clues: Mapping[str, Clues], words: tuple[bytes, ...]
    ) -> None:
        self.key = key
        self._dtypes, self._clues, self._words = dict(dtypes), dict(clues), (*words, *_WORDS)
        self._free = [
            name
            for name, dtype in dtypes.items()
            if dtype == tf.string or (dtype.is_integer and not clues[name].id_bound)
        ]
        self._shapes = [shapes_to_try(clues, *sizes) for sizes in ROUNDS]

    @property
    def is_dynamic(self) -> bool:
        return any(each.shape is None or None in each.shape for each in self._clues.values())

    def obstacle(self) -> str | None:
        for name, dtype in self._dtypes.items():
            if not dtype.is_numpy_compatible or dtype.is_quantized:
                return f"no values can be made for '{name}', which is {dtype.name}"
        if min(self._size(shapes[0]) for shapes in self._shapes) > MAX_GENERATED_BYTES:
            return "the inputs are over the 256 MiB that are generated at most. Give some with --verify_inputs"
        return None

    def recipes(self, round_: int) -> Iterator[Recipe]:
        """The likeliest first."""
        count = len(self._free)
        styles = [(index,) * count for index in range(len(_INT_STYLES))]
        styles += itertools.islice(itertools.product(range(len(_INT_STYLES)), repeat=count), 50)
        styles = list(dict.fromkeys(styles))
        pairs = itertools.product(range(len(self._shapes[round_])), range(len(styles)))
        for layout, style in sorted(pairs, key=lambda pair: (pair[0] + 1) * (pair[1] + 1)):
            yield Recipe(layout, styles[style])
            if not layout * style and any(dtype.is_floating for dtype in self._dtypes.values()):
                yield replace(Recipe(layout, styles[style]), floats="unit")

    def make(self, round_: int, recipe: Recipe) -> Feed | None:
        layouts = self._shapes[round_]
        if recipe.layout >= len(layouts) or self._size(shapes := layouts[recipe.layout]) > MAX_GENERATED_BYTES:
            return None
        styles, arrays = dict(zip(self._free, recipe.styles)), {}
        for name, dtype in self._dtypes.items():
            rng = np.random.default_rng([round_, zlib.crc32(name.encode(errors="replace"))])
            shape, bound = shapes[name], self._clues[name].id_bound
            if dtype == tf.string:
                values = self._text(rng, shape, _TEXT_STYLES[styles[name] % len(_TEXT_STYLES)])
            elif dtype == tf.bool:
                values = rng.random(shape) < 0.6
            elif bound:
                values = rng.integers(0, bound, shape) * (rng.random(shape) < 0.85)  # 0 is often the mask
            elif dtype.is_integer:
                values = _integers(rng, shape, _INT_STYLES[styles[name]], dtype, shapes, ROUNDS[round_][1])
            else:
                values = _floats(rng, shape, recipe.floats)
                values = values + 1j * _floats(rng, shape, recipe.floats) if dtype.is_complex else values
            arrays[name] = np.asarray(values).astype(dtype.as_numpy_dtype)
        return Feed(self.key, arrays)

    def _size(self, shapes: Shapes) -> int:
        return sum(math.prod(shape) * max(self._dtypes[name].size, 4) for name, shape in shapes.items())

    def _text(self, rng: np.random.Generator, shape: tuple[int, ...], style: str) -> np.ndarray:
        pool = {"words": self._words, "numbers": (b"0", b"1", b"2", b"7"), "empty": (b"",)}[style]
        return np.array(pool, object)[rng.integers(0, len(pool), math.prod(shape))].reshape(shape)


def _floats(rng: np.random.Generator, shape: tuple[int, ...], style: str) -> np.ndarray:
    if style == "normal":
        return rng.standard_normal(shape, np.float32)
    return rng.random(shape, np.float32) * 0.9 + (0.05 if style == "unit" else 1.1)


def _integers(
    rng: np.random.Generator, shape: tuple[int, ...], style: str, dtype: tf.DType, shapes: Shapes, length: int
) -> np.ndarray:
    """Lengths and indices are measured against the input of the highest rank, which is most often the data."""
    data, count = max(shapes.values(), key=lambda each: (len(each), math.prod(each))), math.prod(shape)
    rows = data[0] if data else length
    if style == "length" and dtype.size == 1:  # pixels
        return rng.integers(dtype.min, dtype.max, shape, endpoint=True)
    if style == "length":
        longest = max(data[1] if len(data) > 1 and shape and data is not shape else length, 1)
        values = rng.integers(1, longest, count, endpoint=True)
        values[:1] = longest
    elif style == "small":
        values = rng.integers(0, max(min(data[:2], default=length), 1), count)
    elif style == "parts":
        values = rng.multinomial(rows, np.full(count, 1 / count)) if count else np.zeros(0, int)
    elif style == "range":
        values = np.arange(count) % max(rows, 1)
    else:
        values = rng.integers(int(style == "one"), int(style != "zero"), count, endpoint=True)
    return values.reshape(shape)
