import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import floats, ops_in
from tests.helpers.repairs import assert_repairs, examples

PEEPHOLES = dict(zip(("wci", "wcf", "wco"), floats(3, 4)))
LSTM = {"w": floats(7, 16) / 2, "b": floats(16), **PEEPHOLES}
SETTINGS = st.fixed_dictionaries({"cell_clip": st.sampled_from([-1.0, 0.0, 0.5]), "use_peephole": st.booleans()})


@examples(5)
@given(SETTINGS, st.sampled_from([0.0, 1.0]))
def test_lstm_cell(settings, forget_bias):
    def program(x, h):
        return tf.raw_ops.LSTMBlockCell(x=x, cs_prev=2 * h, h_prev=h, forget_bias=forget_bias, **LSTM, **settings)

    assert_repairs("LSTMBlockCell", program, *({"x": floats(n, 3), "h": floats(n, 4)} for n in (2, 1)))


@pytest.mark.parametrize(("op", "settings"), [("BlockLSTM", {}), ("BlockLSTMV2", {"use_peephole": True})])
def test_lstm_over_a_sequence(settings, op):
    def program(x, h, steps):
        outputs = getattr(tf.raw_ops, op)(seq_len_max=steps, x=x, cs_prev=2 * h, h_prev=h, **LSTM, **settings)
        return outputs.cs, outputs.h, outputs.f[: tf.cast(steps, tf.int32)]

    cases = (5, 2, 5), (4, 1, 2)
    feeds = [{"x": floats(t, n, 3), "h": floats(n, 4), "steps": np.int64(steps)} for t, n, steps in cases]
    result = assert_repairs(op, program, *feeds)
    assert not any("TensorList" in each for each in ops_in(result.graph_def))


def test_gru_cell():
    def program(x, h):
        return tf.raw_ops.GRUBlockCell(
            x=x, h_prev=h, w_ru=floats(7, 8), w_c=floats(7, 4), b_ru=floats(8), b_c=floats(4)
        )

    assert_repairs("GRUBlockCell", program, *({"x": floats(n, 3), "h": floats(n, 4)} for n in (2, 1)))
