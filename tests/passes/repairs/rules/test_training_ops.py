import pytest
import tensorflow as tf

from tests.helpers import floats, ints
from tests.helpers.repairs import assert_repairs


@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "NDHWC"])
@pytest.mark.slow
def test_batch_norm_and_its_gradient(layout):
    def program(x, scale):
        results = []
        for is_training, share in ((True, 1.0), (True, 0.25), (False, 1.0)):
            y, *statistics = tf.compat.v1.nn.fused_batch_norm(
                x, scale, scale * 2, scale / 2, scale * scale, 0.1, layout, is_training, exponential_avg_factor=share
            )
            results += [y, *statistics, *tf.gradients(y, [x, scale], tf.sin(3 * x) / 4)]
        return results

    shapes = [[3 if letter == "C" else size for letter in layout] for size in (1, 2, 3)]
    feeds = [{"x": floats(*shape), "scale": floats(3)} for shape in shapes]
    assert_repairs("FusedBatchNormV3 FusedBatchNormGradV3", program, *feeds)


@pytest.mark.slow
def test_depthwise_gradients():
    def program(x, filters):
        results = []
        explicit = [[0, 0], [2, 0], [1, 1], [0, 0]]
        for kernel, stride, padding in (
            (filters, 2, "SAME"),
            (filters[:2, :, :, :1], 1, "VALID"),
            (filters, 3, explicit),
        ):
            y = tf.nn.depthwise_conv2d(x, kernel, [1, stride, stride, 1], padding)
            results += tf.gradients(y, [x, kernel], tf.sin(y) / 4)
        return results

    feeds = [{"x": floats(*shape, 3), "filters": floats(3, 2, 3, 2)} for shape in ((2, 5, 6), (1, 8, 3), (1, 2, 2))]
    ops = "DepthwiseConv2dNativeBackpropInput DepthwiseConv2dNativeBackpropFilter"
    assert_repairs(ops, program, *feeds, shapes={"x": [None, None, None, 3], "filters": [3, 2, 3, 2]})


def test_mirror_pad_gradient():
    def program(x, paddings):
        cases = (paddings, "REFLECT"), (paddings, "SYMMETRIC"), ([[0, 0], [2, 1], [0, 0]], "REFLECT")
        return [tf.raw_ops.MirrorPadGrad(input=x, paddings=amounts, mode=mode) for amounts, mode in cases]

    feeds = [{"x": floats(4, 7, 5), "paddings": ints(each)} for each in ([[1, 0], [2, 2], [0, 2]], [[0, 0]] * 3)]
    assert_repairs("MirrorPadGrad", program, *feeds)
