import math

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import (
    convert,
    floats,
)
from tests.helpers.repairs import assert_declines, assert_repairs, examples

LENGTHS = st.sampled_from([1, 2, 3, 4, 5, 6, 16, 30, 512, 2048])


def unit(result, length):
    """The bound is for results whose typical size is 1."""
    return tf.math.real(result) * length**-0.5, tf.math.imag(result) * length**-0.5


@examples(6)
@given(n=LENGTHS, surplus=st.integers(-2, 2), rank=st.integers(1, 3))
@pytest.mark.slow
def test_one_dimension(n, surplus, rank):
    def program(x):
        z = tf.complex(x, x * x - 1)
        whole = tf.ensure_shape(z, [None] * (rank - 1) + [length])
        forward = unit(tf.signal.rfft(x, [n]), n), unit(tf.signal.fft(whole), length)
        return forward, tf.signal.irfft(z, [n]) * n**0.5, unit(tf.signal.ifft(whole), 1 / length)

    length = max(n + surplus, 1)
    feeds = [{"x": floats(*batch[: rank - 1], length)} for batch in ((2, 3), (1, 1))]
    assert_repairs("FFT IFFT IRFFT", program, *feeds, error=1e-5)


@pytest.mark.parametrize(
    ("n", "batch", "optimizes"),
    [(400, None, True), (135, 2, True), (513, None, True), (521, None, True), (400, None, False), (960, 2, False)],
)
def test_long_lengths_that_are_no_power_of_two(n, batch, optimizes):
    def program(x):
        spectrum = tf.signal.rfft(x, [n])
        return unit(spectrum, n), tf.signal.irfft(spectrum, [n])

    feeds = [{"x": floats(rows, n)} for rows in ([batch] if batch else [2, 1, 5])]
    assert_repairs("RFFT IRFFT", program, *feeds, shapes={"x": [batch, n]}, optimize_loops=optimizes)


def test_factored_transform_takes_an_empty_batch():
    def program(x):
        return tf.signal.irfft(tf.signal.rfft(x, [144]), [144])

    assert_repairs("RFFT IRFFT", program, {"x": floats(2, 144)}, {"x": floats(0, 144)}, shapes={"x": [None, 144]})


@pytest.mark.parametrize("lengths", [(3, 4), (4, 6), (2, 3, 5)])
def test_several_dimensions(lengths):
    def program(x):
        z, size = tf.complex(x, x * x - 1), math.prod(lengths)
        rfft, irfft, fft, ifft = (
            getattr(tf.signal, f"{name}{len(lengths)}d") for name in ("rfft", "irfft", "fft", "ifft")
        )
        return unit(rfft(x, lengths), size), irfft(rfft(x, lengths), lengths), unit(fft(z), size), unit(ifft(z), 1)

    shape = [length + 1 for length in lengths]
    assert_repairs(
        f"FFT{len(lengths)}D IFFT{len(lengths)}D",
        program,
        {"x": floats(2, *shape)},
        {"x": floats(1, *shape)},
        shapes={"x": [None, *shape]},
    )


def test_unknown_rank():
    def program(x):
        return tf.raw_ops.IRFFT(input=tf.raw_ops.RFFT(input=x, fft_length=[6]), fft_length=[6])

    assert_repairs("RFFT IRFFT", program, {"x": floats(2, 7)}, shapes={"x": None})


@pytest.mark.parametrize(("frame", "step", "length"), [(16, 4, 16), (20, 8, 20), (12, 6, None)])
@pytest.mark.slow
def test_masking_a_spectrogram(frame, step, length):
    def program(x):
        spectrum = tf.signal.stft(x, frame, step, length)
        masked = spectrum * tf.cast(tf.sigmoid(tf.abs(spectrum)), tf.complex64)
        return tf.signal.inverse_stft(masked, frame, step, length, tf.signal.inverse_stft_window_fn(step))

    assert_repairs("IRFFT", program, {"x": floats(2, 70)}, {"x": floats(1, 33)})


@pytest.mark.slow
def test_cosine_transform():
    def program(x):
        return tf.signal.mfccs_from_log_mel_spectrograms(x), tf.signal.idct(x, norm="ortho")

    assert_repairs("RFFT", program, {"x": floats(2, 3, 40)}, shapes={"x": [None, None, 40]})


def test_power_of_two_needs_no_matrix():
    feed = {"x": floats(1, 2049)}
    result = assert_repairs("IRFFT", lambda x: tf.signal.irfft(tf.cast(x, tf.complex64), [4096]), feed)
    assert len(convert(result)) < 100_000


@pytest.mark.slow
def test_lengths_that_are_known_only_at_run_time():
    def program(x):
        z, n = tf.complex(x, x * x - 1), tf.shape(x)[1]
        size, root = tf.cast(n, tf.float32), tf.sqrt(tf.cast(tf.size(x), tf.float32))
        inverses = tf.signal.irfft(z, [n]) * size**0.5, unit(tf.signal.ifft(z), 1 / size)
        return unit(tf.signal.rfft(x), size), unit(tf.signal.fft2d(z), root * root), inverses

    feeds = [{"x": floats(*shape)} for shape in ((2, 7), (1, 1), (3, 2), (2, 64), (3, 30), (1, 50_001))]
    assert_repairs("RFFT IRFFT IFFT FFT2D", program, *feeds)


@pytest.mark.slow
def test_inverse_stft_of_one_signal():
    def program(x):
        return tf.signal.inverse_stft(tf.signal.stft(x, 20, 8, 20), 20, 8, 20)

    assert_repairs("IRFFT", program, {"x": floats(70)}, {"x": floats(20)})


def test_declines():
    feed = {"x": floats(2, 6)}
    assert_declines("RFFT", "the limit is 262,144", lambda x: tf.abs(tf.signal.rfft(x, [300_001])), feed)
