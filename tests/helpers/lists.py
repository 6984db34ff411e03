"""Short names for the raw list ops, and the places that a list can pass through."""

import tensorflow as tf

raw = tf.raw_ops
F32 = tf.float32


def _shape(shape):
    return (
        tf.constant(shape, tf.int32)
        if isinstance(shape, int | list) and not any(map(tf.is_tensor, tf.nest.flatten(shape)))
        else shape
    )


def reserve(count, shape=-1, dtype=F32):
    return raw.TensorListReserve(element_shape=_shape(shape), num_elements=count, element_dtype=dtype)


def empty(shape=-1, dtype=F32, limit=-1):
    return raw.EmptyTensorList(element_shape=_shape(shape), max_num_elements=limit, element_dtype=dtype)


def from_tensor(tensor, shape=-1):
    return raw.TensorListFromTensor(tensor=tensor, element_shape=_shape(shape))


def get_item(items, index, shape=-1, dtype=F32):
    return raw.TensorListGetItem(input_handle=items, index=index, element_shape=_shape(shape), element_dtype=dtype)


def set_item(items, index, item, grow=False):
    return raw.TensorListSetItem(input_handle=items, index=index, item=item, resize_if_index_out_of_bounds=grow)


def push_back(items, item):
    return raw.TensorListPushBack(input_handle=items, tensor=item)


def pop_back(items, shape=-1, dtype=F32):
    return raw.TensorListPopBack(input_handle=items, element_shape=_shape(shape), element_dtype=dtype)


def resize(items, size):
    return raw.TensorListResize(input_handle=items, size=size)


def length(items):
    return raw.TensorListLength(input_handle=items)


def stack(items, shape=-1, dtype=F32, count=-1):
    return raw.TensorListStack(input_handle=items, element_shape=_shape(shape), element_dtype=dtype, num_elements=count)


def gather(items, indices, shape=-1):
    return raw.TensorListGather(input_handle=items, indices=indices, element_shape=_shape(shape), element_dtype=F32)


def concat(items, shape=-1, leading=()):
    leading = tf.cast(tf.convert_to_tensor(leading, dtype_hint=tf.int64), tf.int64)
    return tuple(
        raw.TensorListConcatV2(input_handle=items, element_shape=_shape(shape), leading_dims=leading, element_dtype=F32)
    )


def scatter(tensor, indices, shape=-1, count=-1):
    return raw.TensorListScatterV2(tensor=tensor, indices=indices, element_shape=_shape(shape), num_elements=count)


def scatter_into(items, tensor, indices):
    return raw.TensorListScatterIntoExistingList(input_handle=items, tensor=tensor, indices=indices)


def split(tensor, lengths, shape=-1):
    return raw.TensorListSplit(tensor=tensor, element_shape=_shape(shape), lengths=tf.cast(lengths, tf.int64))


def repeat(count, step, state):
    """`state = step(i, state)` in a While."""
    return tf.while_loop(lambda i, _: i < count, lambda i, held: (i + 1, step(i, held)), (0, state))[1]


def in_graph(change, items, one):
    return change(items)


def in_call(change, items, one):
    return tf.function(change, autograph=False)(items)


def in_while(change, items, one):
    return repeat(one, lambda _, held: change(held), items)


def in_if(change, items, one):
    return tf.cond(one > 0, lambda: change(items), lambda: items)


def in_case(change, items, one):
    return tf.switch_case(one, [lambda: items, lambda: change(items), lambda: tf.identity(items)])


def in_all(change, items, one):
    return in_while(
        lambda a: in_if(lambda b: in_call(lambda c: tf.identity_n([change(c), one])[0], b, one), a, one), items, one
    )


PLACES = [in_graph, in_call, in_while, in_if, in_case, in_all]
"""Each applies `change` to `items` once, when `one` is 1 at run time."""
