import numpy as np
import pytest
import tensorflow as tf

import tfrewrite
from tests.helpers import assert_lowers, floats, ints, trace

LENGTHS = [[2, 0, 3], [0, 0], [1, 4, 2] * 15, [1], []]
FEEDS = [{"lengths": ints(each), "values": floats(sum(each), 2)} for each in LENGTHS]
SHAPES = {"values": [None, 2]}


def parts(ragged):
    return [*ragged.nested_row_splits, ragged.flat_values]


def rows_of(lengths, values):
    return tf.RaggedTensor.from_row_lengths(values, lengths, validate=False)


@pytest.mark.slow
def test_rows_of_any_length_come_out():
    def program(lengths):
        spec = tf.RaggedTensorSpec([None], tf.int32, 0)
        return parts(tf.map_fn(lambda count: tf.range(count) * count, lengths, fn_output_signature=spec))

    assert_lowers(program, *({"lengths": feed["lengths"]} for feed in FEEDS))


@pytest.mark.slow
def test_ragged_rows_go_in():
    def program(lengths, values):
        rows = rows_of(lengths, values)
        sums = tf.map_fn(lambda row: tf.reduce_sum(row, 0), rows, fn_output_signature=tf.TensorSpec([2]))
        return [sums, *parts(tf.map_fn(lambda row: row[1:] * 2, rows))]

    assert_lowers(program, *FEEDS[:4], shapes=SHAPES)


@pytest.mark.slow
def test_maps_nest_over_two_ragged_levels():
    def program(lengths, values):
        count = tf.size(lengths)
        nested = tf.RaggedTensor.from_row_splits(rows_of(lengths, values), [0, count // 2, count], validate=False)
        return parts(tf.map_fn(lambda rows: tf.map_fn(lambda row: tf.concat([row, -row], 0), rows), nested))

    assert_lowers(program, *FEEDS[:3], shapes=SHAPES)


def test_rows_that_are_used_in_another_way_are_refused():
    def program(lengths, values):
        wrapped = tf.raw_ops.RaggedTensorToVariant(
            rt_nested_splits=[rows_of(lengths, values).row_splits], rt_dense_values=values, batched_input=True
        )
        items = tf.raw_ops.TensorListFromTensor(tensor=wrapped, element_shape=np.zeros(0, np.int32))
        stacked = tf.raw_ops.TensorListStack(input_handle=items, element_shape=-1, element_dtype=tf.variant)
        return tf.raw_ops.RaggedTensorFromVariant(
            encoded_ragged=stacked, input_ragged_rank=0, output_ragged_rank=1, Tvalues=tf.float32, Tsplits=tf.int32
        )[1]

    (refusal, *_) = tfrewrite.rewrite(*trace(program, FEEDS[0]))._candidate.module.notes.refused
    assert "RaggedTensor" in refusal.reason
