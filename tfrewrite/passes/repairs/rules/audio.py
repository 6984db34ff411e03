"""The front end of TensorFlow's keyword spotters."""

from __future__ import annotations

import math

import numpy as np

from tfrewrite.ir.graph import Node, Value
from tfrewrite.passes.repairs.repair_builder import RepairBuilder
from tfrewrite.passes.repairs.rules.windows import take_windows
from tfrewrite.passes.rule import RuleSet
from tfrewrite.support.diagnostics import Declined

RULES = RuleSet()


@RULES.add("AudioSpectrogram", action="replaced by Gather, a window and RFFT", error=1e-5)
def audio_spectrogram(b: RepairBuilder, node: Node, samples: Value) -> Value:
    size = node.attr("window_size")
    length = 1 << (size - 1).bit_length()
    channels = b.sizes(samples, 2)[1]
    frames, count = take_windows(b, b.transpose(samples, [1, 0]), 2, 1, size, node.attr("stride"), 1, "VALID")
    frames = b.reshape(frames, [-1, size]) * b.table(0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size) / size))
    result = b.op("ComplexAbs", b.op("RFFT", b.pad_axis(frames, 2, 1, 0, length - size), [length]))
    return b.reshape(b.square(result) if node.attr("magnitude_squared") else result, [channels, count, length // 2 + 1])


@RULES.add(
    "Mfcc",
    action="replaced by MatMul, Log and MatMul",
    when="The sample rate must be constant and the number of bins known.",
    error=1e-5,
)
def mfcc(b: RepairBuilder, node: Node, power: Value, sample_rate: Value) -> Value:
    *leading, bins = b.sizes(power, 3)
    if not isinstance(bins, int):
        raise Declined("its number of frequency bins is unknown")
    bands, kept = node.attr("filterbank_channel_count"), node.attr("dct_coefficient_count")
    filters = _mel_filters(node, bins, b.required(sample_rate, "sample rate"))
    energies = b.op("MatMul", b.op("Sqrt", b.reshape(power, [-1, bins])), b.table(filters))
    cosines = math.sqrt(2 / bands) * np.cos(np.outer(np.arange(bands) + 0.5, np.arange(kept)) * np.pi / bands)
    return b.reshape(b.op("MatMul", b.op("Log", b.maximum(energies, 1e-12)), b.table(cosines)), [*leading, kept])


def _mel_filters(node: Node, bins: int, sample_rate: int) -> np.ndarray:
    """Triangles that are evenly spaced in mels, over the bins that TensorFlow's kernel reads."""
    low, high = node.attr("lower_frequency_limit"), node.attr("upper_frequency_limit")
    bands, spacing = node.attr("filterbank_channel_count"), sample_rate / 2 / max(bins - 1, 1)
    if not 0 <= low < high or spacing <= 0 or int(high / spacing) >= bins:
        raise Declined("its frequency limits do not fit its sample rate")
    mels, low_mel, high_mel = (np.log1p(hertz / 700) for hertz in (np.arange(bins) * spacing, low, high))
    position = (mels - low_mel) / (high_mel - low_mel) * (bands + 1)
    filters = np.maximum(0, 1 - np.abs(position[:, None] - np.arange(1, bands + 1)))
    filters[: int(1.5 + low / spacing)] = filters[int(high / spacing) + 1 :] = 0
    return filters
