import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import floats
from tests.helpers.repairs import assert_repairs, examples


@examples(5)
@given(size=st.integers(2, 40), stride=st.integers(1, 50), squared=st.booleans())
def test_spectrogram(size, stride, squared):
    def program(x):
        return tf.raw_ops.AudioSpectrogram(input=x, window_size=size, stride=stride, magnitude_squared=squared)

    assert_repairs("AudioSpectrogram", program, {"x": floats(100, 2) / 3}, {"x": floats(size, 1) / 3})


@examples(5)
@given(
    rate=st.sampled_from([16000, 8000, 44100]),
    low=st.sampled_from([0.0, 20.0, 300.0]),
    high=st.sampled_from([4000.0, 3500.0]),
    bands=st.integers(13, 40),
)
def test_mfcc(rate, low, high, bands):
    def program(x):
        limits = {"lower_frequency_limit": low, "upper_frequency_limit": high}
        return tf.raw_ops.Mfcc(spectrogram=x, sample_rate=rate, filterbank_channel_count=bands, **limits)

    feeds = {"x": floats(2, 3, 257) ** 2}, {"x": floats(1, 1, 257) ** 2}
    assert_repairs("Mfcc", program, *feeds, shapes={"x": [None, None, 257]})
