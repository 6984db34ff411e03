"""Seeded inputs that are likely to suit a signature. Only a run of the original tells which do."""

from __future__ import annotations

import itertools
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfrewrite.ir.analysis.input_shapes import Clues, Shapes, shapes_to_try
from tfrewrite.ir.analysis.size_solver import SizeSolver, Slot
from tfrewrite.ir.feed import Feed
from tfrewrite.verification.text import sentence

MAX_GENERATED_BYTES = 2**28
# A batch and a length. They shrink as well as grow, so that stale buffers show, and one loop outlasts several chunks.
ROUNDS = ((2, 3), (1, 1), (3, 7), (1, 70), (2, 2))
SMALLEST_ROUND = 1
FLOAT_STYLES = ("normal", "unit", "above_one")
_INT_STYLES = ("length", "small", "binary", "one", "parts", "range", "zero")
_TEXT_STYLES = ("sentences", "numbers", "words", "empty")
_WORDS = (b"the", b"a", b"cat", b"Hello world", b"x = f(1);", "été".encode(), b"b", b"to be or not")

_SOLVED_LAYOUTS = 3
_RANGES = {"pixels": (0, 255), "samples": (-32768, 32767), "timestamps": (1.7e9, 1.8e9), "large ids": (2**24, 2**62)}


class Override(NamedTuple):
    """Changes the usual values of one input."""

    kind: str
    """`filled` with the value, `padded` with it at the end, `shifted` by it, `scaled` by it, or a key of _RANGES."""
    value: float = 0


@dataclass(frozen=True)
class Plan:
    """How to make one feed."""

    shapes: Shapes
    round: int
    layout: int
    styles: tuple[int, ...]
    """For each input of integers or text that the graph gives no clue to."""
    floats: str = FLOAT_STYLES[0]
    overrides: tuple[tuple[str, Override], ...] = ()
    seed: int = 0

    def size(self, slot: Slot) -> int:
        return self.shapes[slot[0]][slot[1]]

    def resized(self, sizes: Mapping[Slot, int]) -> Plan:
        shapes = {
            name: tuple(sizes.get((name, axis), size) for axis, size in enumerate(shape))
            for name, shape in self.shapes.items()
        }
        return replace(self, shapes=shapes)

    def overridden(self, name: str, kind: str, value: float = 0) -> Plan:
        return replace(self, overrides=(*self.overrides, (name, Override(kind, value))))


class Generator:
    def __init__(
        self,
        key: str,
        dtypes: Mapping[str, tf.DType],
        clues: Mapping[str, Clues],
        words: tuple[bytes, ...],
        solver: SizeSolver,
        has_loops: bool,
        keys: tuple[int, ...] = (),
    ) -> None:
        """`keys` are integers that the model's tables hold."""
        self.key, self.dtypes, self.clues, self.solver = key, dict(dtypes), dict(clues), solver
        self._words, self._has_loops, self._keys = (*words, *_WORDS), has_loops, keys
        self._free = [
            name
            for name, dtype in dtypes.items()
            if dtype == tf.string or (dtype.is_integer and not clues[name].id_bound)
        ]
        self._shapes: dict[int, list[Shapes]] = {}

    def _layouts(self, round_: int) -> list[Shapes]:
        """Those that are solved for from the graph come first. The others are for sizes that it loses track of."""
        if round_ not in self._shapes:
            guessed = shapes_to_try(self.clues, *ROUNDS[round_], self._has_loops)
            self._shapes[round_] = [*map(self._solved, (guessed * _SOLVED_LAYOUTS)[:_SOLVED_LAYOUTS]), *guessed]
        return self._shapes[round_]

    def _solved(self, shapes: Shapes) -> Shapes:
        """A guessed length counts entries behind the model's strides. A picture needs few of those."""
        plan = Plan(shapes, 0, 0, ())
        slots = [slot for slot in self.slots(plan) if self.clues[slot[0]].shape is not None]
        open_axes = Counter(name for name, axis in slots if axis)
        sizes = {}
        for slot in slots:
            is_picture = open_axes[slot[0]] > 1 and self.solver.grown(slot, 2) > 4
            sizes[slot] = self.solver.grown(slot, min(plan.size(slot), 1 + slot[1]) if is_picture else plan.size(slot))
            if self.clues[slot[0]].last_size == plan.size(slot) and slot[1] == len(shapes[slot[0]]) - 1:
                sizes[slot] = plan.size(slot)
        return self.solver.fitted(plan.resized(sizes).shapes, slots)

    @property
    def has_several_sizes(self) -> bool:
        return any(
            each.shape is None or any(self.solver.has_choice((name, a)) for a, n in enumerate(each.shape) if n is None)
            for name, each in self.clues.items()
        )

    def obstacle(self) -> str | None:
        for name, dtype in self.dtypes.items():
            if not dtype.is_numpy_compatible or dtype.is_quantized:
                return f"no values can be made for '{name}', which is {dtype.name}"
        if self._bytes(self._layouts(SMALLEST_ROUND)[0]) > MAX_GENERATED_BYTES:
            return "the inputs are over the 256 MiB that are generated at most. Give some with --verify_inputs"
        return None

    def plans(self, round_: int) -> Iterator[Plan]:
        """The likeliest first."""
        count, layouts = len(self._free), self._layouts(round_)
        styles = [(index,) * count for index in range(len(_INT_STYLES))]
        styles += itertools.islice(itertools.product(range(len(_INT_STYLES)), repeat=count), 50)
        styles = list(dict.fromkeys(styles))
        distinct = sorted({tuple(each.values()): place for place, each in reversed(list(enumerate(layouts)))}.values())
        pairs = itertools.product(enumerate(distinct), range(len(styles)))
        for (_, layout), style in sorted(pairs, key=lambda pair: (pair[0][0] + 1) * (pair[1] + 1)):
            yield (plan := Plan(layouts[layout], round_, layout, styles[style]))
            if not layout * style and any(dtype.is_floating for dtype in self.dtypes.values()):
                yield replace(plan, floats="unit")

    def in_round(self, plan: Plan, round_: int) -> Plan:
        """The same choices with another round's sizes."""
        layouts = self._layouts(round_)
        return replace(plan, shapes=layouts[min(plan.layout, len(layouts) - 1)], round=round_)

    def slots(self, plan: Plan) -> list[Slot]:
        known = {
            (name, axis)
            for name, each in self.clues.items()
            for axis, size in enumerate(each.shape or ())
            if size is not None
        }
        every = ((name, axis) for name, shape in plan.shapes.items() for axis in range(len(shape)))
        return [slot for slot in every if slot not in known]

    def groups(self, plan: Plan) -> list[list[Slot]]:
        """The slots that may have to agree, since they do in this plan. Then each slot alone."""
        by_size = defaultdict(list)
        for slot in (slots := self.slots(plan)):
            by_size[plan.size(slot)].append(slot)
        return [*by_size.values(), *([slot] for slot in slots if len(by_size[plan.size(slot)]) > 1)]

    def make(self, plan: Plan) -> Feed | None:
        """None if it would be too large."""
        if self._bytes(plan.shapes) > MAX_GENERATED_BYTES:
            return None
        styles = dict(zip(self._free, plan.styles))
        data = max(plan.shapes.values(), key=lambda each: (len(each), math.prod(each)), default=())
        arrays = {name: self._values(plan, name, styles.get(name, 0), data) for name in self.dtypes}
        for name, override in plan.overrides:
            arrays[name] = _overridden(arrays[name], override)
        is_short = any(plan.size(slot) < self.solver.least(slot) for slot in self.slots(plan))
        is_extreme = any(kind in _RANGES or (kind == "shifted" and abs(by) > 4) for _, (kind, by) in plan.overrides)
        return Feed(self.key, arrays, is_marginal=is_short, is_extreme=is_extreme)

    def _values(self, plan: Plan, name: str, style: int, data: tuple[int, ...]) -> np.ndarray:
        rng = np.random.default_rng([plan.round, zlib.crc32(name.encode(errors="replace")), plan.seed])
        dtype, shape, bound = self.dtypes[name], plan.shapes[name], self.clues[name].id_bound
        if dtype == tf.string:
            values = self._text(rng, shape, _TEXT_STYLES[style % len(_TEXT_STYLES)])
        elif dtype == tf.bool:
            values = rng.random(shape) < 0.6
        elif bound:
            values = rng.integers(0, bound, shape) * (rng.random(shape) < 0.85)  # 0 is often the mask
        elif dtype.is_integer:
            values = _integers(rng, shape, _INT_STYLES[style], dtype, data, ROUNDS[plan.round][1])
            if self._keys and any(op.startswith("LookupTableFind") for op in self.clues[name].readers):
                values = np.where(rng.random(shape) < 0.7, rng.choice(self._keys, shape), values)
        else:
            values = _floats(rng, shape, plan.floats)
            values = values + 1j * _floats(rng, shape, plan.floats) if dtype.is_complex else values
        return np.asarray(values).astype(dtype.as_numpy_dtype, copy=False)

    def _bytes(self, shapes: Shapes) -> int:
        return sum(math.prod(shape) * max(self.dtypes[name].size, 4) for name, shape in shapes.items())

    def _text(self, rng: np.random.Generator, shape: tuple[int, ...], style: str) -> np.ndarray:
        if style == "sentences":
            return np.array([sentence(rng, self._words) for _ in range(math.prod(shape))], object).reshape(shape)
        pool = {"words": self._words, "numbers": (b"0", b"1", b"2", b"7"), "empty": (b"",)}[style]
        return np.array(pool, object)[rng.integers(0, len(pool), math.prod(shape))].reshape(shape)


def _overridden(array: np.ndarray, override: Override) -> np.ndarray:
    kind, number = override
    value = np.asarray(number) if array.dtype.kind in "iu" else number  # NumPy refuses a plain -3 beside a uint8
    if kind == "padded" and array.ndim:  # each row has its own length, as a batch of sequences does
        axis = min(1, array.ndim - 1)
        places: list[np.ndarray] = list(np.indices(array.shape, sparse=True))
        changed = np.where(places[axis] >= np.size(array, axis) - 1 - places[0] % 2 * axis, value, array)
    elif kind in _RANGES:
        low, high = _RANGES[kind]
        high = min(high, np.iinfo(array.dtype).max) if array.dtype.kind in "iu" else high
        changed = np.random.default_rng(array.size).uniform(low, high * (1 - 2**-20), array.shape)
        changed = changed.astype(array.dtype) | 1 if kind == "large ids" else changed  # no float holds an odd one
    elif kind in ("shifted", "scaled"):
        changed = array + value if kind == "shifted" else array * value
    else:
        changed = np.full(array.shape, value)
    with np.errstate(all="ignore"):
        return np.asarray(changed).astype(array.dtype, copy=False)


def _floats(rng: np.random.Generator, shape: tuple[int, ...], style: str) -> np.ndarray:
    if style == "normal":
        return rng.standard_normal(shape, np.float32)
    return rng.random(shape, np.float32) * 0.9 + (0.05 if style == "unit" else 1.1)


def _integers(
    rng: np.random.Generator, shape: tuple[int, ...], style: str, dtype: tf.DType, data: tuple[int, ...], length: int
) -> np.ndarray:
    """Lengths and indices are measured against `data`, the shape of the input of the highest rank."""
    count, rows = math.prod(shape), data[0] if data else length
    if style == "length" and dtype.size <= 2:  # pixels, or PCM samples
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
