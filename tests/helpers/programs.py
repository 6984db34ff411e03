"""Random programs over all list ops. A program is data, so that hypothesis can shrink one that fails."""

from dataclasses import dataclass

import tensorflow as tf
from hypothesis import strategies as st

from tests.helpers import lists as L
from tests.helpers.rewriting import floats, ints

raw = tf.raw_ops
CREATORS = ["reserve", "empty", "from_tensor", "scatter", "scatter_v1", "split"]
STEPS = [
    *("set", "set_growing", "push", "pop", "resize", "get", "gather", "stack", "concat", "concat_v1", "scatter_into"),
    *("concat_lists", "push_batch", "element_shape", "add", "add_sparse", "zeros_like", "shape", "copy", "swap"),
    *("store", "optional", "fill", "fill_backwards", "append_all", "fill_until", "copy_rows", "make"),
    *("recur", "map_rows", "cache", "gradient", "two_cells", "twin_cells", "attend"),
]

_numbers = st.integers(0, 7)
_steps = st.tuples(st.sampled_from(STEPS), st.integers(0, 1), _numbers)


def _nested(inner):
    return st.tuples(st.sampled_from(["while", "if", "case", "call"]), inner, st.lists(_steps, max_size=1))


_inner_blocks = st.lists(_steps, min_size=1, max_size=2)
_middle_blocks = st.lists(_steps | _nested(_inner_blocks), min_size=1, max_size=2)
_blocks = st.lists(_steps | _nested(_middle_blocks), min_size=1, max_size=3)


@dataclass(frozen=True)
class Program:
    """Works on two lists, and folds all that it reads into one number that it returns beside their rows."""

    rank: int
    declares: str
    is_ragged: bool
    is_static: bool
    creators: tuple[str, str]
    block: list

    @property
    def shapes(self):
        return {"x": [None, *[2] * self.rank]} if self.is_static else None

    def feeds(self):
        """Lengths of 0, 1 and many."""
        sizes = [(3, 2, 1), (1, 3, 2), (5, 1, 3), (0, 2, 0)]
        return [{"x": floats(n, *[2 if self.is_static else w] * self.rank), "k": ints(k)} for n, w, k in sizes]

    def __call__(self, x, k):
        return _Tracer(self, x, k).run()


programs = st.builds(
    Program,
    rank=st.sampled_from([1, 0, 2]),
    declares=st.sampled_from(["shape", "rank", "nothing", "static"]),
    is_ragged=st.booleans(),
    is_static=st.booleans(),
    creators=st.tuples(st.sampled_from(CREATORS), st.sampled_from(CREATORS)),
    block=_blocks,
)


class _Tracer:
    def __init__(self, program, x, k):
        self.program, self.x, self.k = program, x, k
        self.count = tf.shape(x)[0]
        self.is_ragged = program.is_ragged and program.rank > 0
        self.row = tf.reduce_sum(x, 0) + 1
        sizes = [tf.shape(self.row)[axis] for axis in range(program.rank)]
        static = [-1 if size is None else size for size in self.row.shape]
        declared = {"shape": sizes, "rank": [-1] * program.rank, "nothing": -1, "static": static}[program.declares]
        self.declared = [-1, *declared[1:]] if self.is_ragged and declared not in (-1, []) else declared
        self.full = sizes
        self.tail = [-1, *sizes[1:]]

    def run(self):
        state = (*(self.create(name) for name in self.program.creators), tf.constant(0.0))
        *lists, digest = self.block(self.program.block, state, self.k)
        if self.is_ragged:
            return digest, *(part for items in lists for part in self.concat(items))
        return digest, *(L.stack(items, self.full) for items in lists)

    def create(self, name):
        order = tf.range(self.count)
        if name == "split" and self.program.rank:
            flat = tf.reshape(self.x, [self.count * self.full[0], *self.full[1:]])
            lengths = [0, tf.shape(flat)[0] // 2, (tf.shape(flat)[0] + 1) // 2] if self.is_ragged else None
            return L.split(flat, tf.fill([self.count], self.full[0]) if lengths is None else lengths, self.declared)
        if name == "scatter":
            return L.scatter(self.x, order // 2 * 3, self.declared, self.count * 2)
        if name == "scatter_v1":
            shape = tf.cast(self.declared, tf.int32)
            return raw.TensorListScatter(tensor=self.x, indices=self.count - 1 - order, element_shape=shape)
        if name == "reserve":
            return L.reserve(self.count, self.declared)
        return L.empty(self.declared) if name == "empty" else L.from_tensor(self.x, self.declared)

    def item(self, seed):
        item = self.row * tf.cast(seed + 1, tf.float32)
        return tf.concat([item, item], 0)[: seed % 3] if self.is_ragged else item

    def concat(self, items):
        return L.concat(items, self.tail, tf.range(L.length(items)) % 3 if self.is_ragged else ())

    def block(self, block, state, seed):
        for kind, first, second in block:
            if isinstance(first, list):
                state = self.nested(kind, first, second, state, seed)
            else:
                own, other, digest = self.step(kind, state[first], state[1 - first], state[2], seed + second)
                state = (other, own, digest) if first else (own, other, digest)
        return state

    def nested(self, kind, first, second, state, seed):
        branches = [lambda: self.block(first, state, seed), lambda: self.block(second, state, seed), lambda: state]
        if kind == "while":
            return tuple(L.repeat(self.k, lambda i, held: self.block(first, held, i), state))
        if kind == "if":
            return tuple(tf.cond(seed % 2 > 0, *branches[:2]))
        if kind == "case":
            return tuple(tf.switch_case(seed % 5 - 1, branches))
        return tf.function(lambda *held: self.block(first, held, seed), autograph=False)(*state)

    def step(self, kind, items, other, digest, seed):
        """Indices are made valid, so that most programs run."""
        length, item = L.length(items), self.item(seed)
        index = seed % tf.maximum(length, 1)
        asked = [self.k % 2 + 1, *self.full[1:]] if self.is_ragged else self.full

        def folded(value):
            flat = tf.reshape(tf.cast(value, tf.float32), [-1])
            weights = tf.cast(tf.range(tf.size(flat)) % 5 + 1, tf.float32)
            return digest * 0.5 + tf.reduce_sum(flat * weights) / 64 + tf.cast(tf.size(flat), tf.float32)

        def if_any(change):
            changed, new_digest = tf.cond(length > 0, change, lambda: (items, digest))
            return changed, other, new_digest

        def popped():
            rest, last = L.pop_back(items, asked)
            return rest, folded(last)

        def sparse():
            only = L.set_item(L.reserve(length, self.declared), index, L.get_item(items, index, asked))
            return tf.add_n([items, only]), digest

        def some_rows(count):
            return tf.gather(tf.stack([item, item * 2]), tf.range(count) % 2)

        def stored():
            shelf = L.push_back(L.push_back(L.empty(dtype=tf.variant), items), other)
            shelf, first = L.pop_back(shelf, dtype=tf.variant)
            return tf.ensure_shape(first, []), tf.ensure_shape(L.get_item(shelf, 0, dtype=tf.variant), []), digest

        def through_optional():
            held = tf.cond(seed >= 0, lambda: raw.OptionalFromValue(components=[items, item]), raw.OptionalNone)
            got = raw.OptionalGetValue(
                optional=held, output_types=[tf.variant, tf.float32], output_shapes=[[], item.shape]
            )
            return got[0], other, folded(got[1])

        def until():
            def step(i, held, total):
                return i + 1, L.set_item(held, i, self.item(i)), total + tf.cast(i, tf.float32)

            limit = tf.cast(seed, tf.float32)
            return tf.while_loop(lambda i, _, total: (i < length) & (total < limit), step, (0, items, 0.0))[1]

        def backwards():
            def step(i, held):
                return i - 1, L.set_item(held, i, self.item(i + seed))

            return tf.while_loop(lambda i, _: i >= seed % 2, step, (length - 1, items))[1]

        def copy_row(i, held):
            return L.set_item(held, i, L.get_item(other, i, asked) + 1, grow=True)

        def recur():
            def step(i, held):
                return i + 1, L.set_item(held, i, L.get_item(held, i - 2, self.full) * 0.5 + L.get_item(held, i - 1))

            return tf.while_loop(lambda i, _: i < length, step, (2, items))[1]

        def map_row(i, held):
            return L.set_item(held, i, tf.tanh(L.get_item(rows, i)) + tf.cast(i, tf.float32))

        def cache_row(i, state):
            held = L.push_back(state[0], item + state[1])
            return held, tf.reduce_sum(L.stack(held)) / 64

        def gradient():
            def step(i, state):
                row = tf.tanh(state[0] * 0.5 + L.get_item(read, i, self.full) * self.x[i])
                return row, L.set_item(state[1], i, row)

            with tf.GradientTape() as tape:
                tape.watch(self.x)
                read = L.from_tensor(self.x)
                last, written = L.repeat(self.count, step, (self.row, L.reserve(self.count)))
                loss = tf.reduce_sum(last) + tf.reduce_sum(L.stack(written, self.full))
            return tape.gradient(loss, self.x)

        def attend():
            def step(i, state):
                keys, values, query = state
                keys, values = L.push_back(keys, query + tf.cast(i + seed, tf.float32) / 8), L.push_back(values, -query)
                weights = (tf.tanh if self.program.is_ragged else tf.nn.softmax)(
                    tf.einsum("td,d->t", L.stack(keys), query)
                )
                return keys, values, tf.ensure_shape(tf.einsum("t,td->d", weights, L.stack(values)) + 0.5, [2])

            keys, _, query = L.repeat(self.count, step, (L.empty([2]), L.empty([2]), tf.constant([0.5, -1])))
            return tf.concat([query[None], L.stack(keys, [2])], 0)

        def two_cells():
            def step(i, state):
                cell = tf.tanh(state[0] @ floats(2, 2) + tf.cast(i + seed, tf.float32) / 8)
                return cell, L.set_item(state[1], i, cell), L.push_back(state[2], -cell)

            last, *lists = L.repeat(self.count, step, (tf.ones([1, 2]), L.reserve(self.count), L.empty()))
            return tf.concat([last[None], *(L.stack(each, [1, 2]) for each in lists)], 0)

        def twin_cells():
            def direction(sign):
                def step(i, state):
                    cell = tf.tanh(state[0] @ (floats(2, 2) * sign) + L.get_item(read, i, [1, 2]))
                    return cell, L.set_item(state[1], i, cell)

                read = L.from_tensor(steps[::sign] * [[0.25, -0.5]], [1, 2])
                last, written = L.repeat(self.count, step, (tf.ones([1, 2]), L.reserve(self.count, [1, 2])))
                return tf.concat([last[None], L.stack(written, [1, 2])], 0)

            steps = tf.cast(tf.range(self.count) + seed, tf.float32)[:, None, None]
            return direction(1) - direction(-1)

        rows = L.from_tensor(self.x) if kind == "map_rows" else None
        picks = tf.range(tf.minimum(length, 1) * 3) * 2 % tf.maximum(length, 1)
        changes = {
            "set_growing": lambda: L.set_item(items, seed % 5, item, grow=True),
            "push": lambda: L.push_back(items, item),
            "resize": lambda: L.resize(items, seed % 4),
            "scatter_into": lambda: L.scatter_into(
                items, some_rows(tf.size(picks) + 1), tf.concat([picks, [length]], 0)
            ),
            "concat_lists": lambda: raw.TensorListConcatLists(input_a=items, input_b=other, element_dtype=tf.float32),
            "add": lambda: tf.add_n([items, items, raw.ZerosLike(x=items)]),
            "zeros_like": lambda: raw.ZerosLike(x=items),
            "copy": lambda: other,
            "fill": lambda: L.repeat(length, lambda i, held: L.set_item(held, i, self.item(i)), items),
            "fill_backwards": backwards,
            "fill_until": until,
            "append_all": lambda: L.repeat(self.count, lambda i, held: L.push_back(held, self.item(i + seed)), items),
            "copy_rows": lambda: L.repeat(L.length(other), copy_row, items),
            "recur": recur,
            "map_rows": lambda: L.repeat(self.count, map_row, L.reserve(self.count, self.declared)),
            "cache": lambda: L.repeat(self.count, cache_row, (L.empty(self.declared), 0.0))[0],
            "make": lambda: self.create(self.program.creators[0]),
        }
        readings = {
            "gather": lambda: L.gather(items, picks[:1] if self.is_ragged else picks, -1 if self.is_ragged else asked),
            "stack": lambda: self.concat(items)[1] if self.is_ragged else L.stack(items, self.full),
            "concat": lambda: self.concat(items)[0] if self.program.rank else length,
            "concat_v1": lambda: raw.TensorListConcat(input_handle=items, element_dtype=tf.float32)[0],
            "element_shape": lambda: raw.TensorListElementShape(input_handle=items, shape_type=tf.int32),
            "shape": lambda: raw.Shape(input=items),
            "gradient": gradient,
            "two_cells": two_cells,
            "twin_cells": twin_cells,
            "attend": attend,
        }
        others = {
            "set": lambda: if_any(lambda: (L.set_item(items, index, item), digest)),
            "get": lambda: if_any(lambda: (items, folded(L.get_item(items, index, asked)))),
            "pop": lambda: if_any(popped),
            "add_sparse": lambda: if_any(sparse),
            "push_batch": lambda: (
                *tf.unstack(
                    raw.TensorListPushBackBatch(input_handles=tf.stack([items, other]), tensor=some_rows(2)), 2
                ),
                digest,
            ),
            "swap": lambda: (other, items, digest),
            "store": stored,
            "optional": through_optional,
        }
        if kind == "concat_v1" and not self.program.rank:
            kind = "stack"
        if kind in changes:
            return changes[kind](), other, digest
        return (items, other, folded(readings[kind]())) if kind in readings else others[kind]()
