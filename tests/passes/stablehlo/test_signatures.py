import pytest
import tensorflow as tf

from tfrewrite.passes.stablehlo.signatures import Type, signature_of

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("line", "args", "results"),
    [
        ("@main()", [], []),
        ("public @main(%arg0: tensor<f32>) attributes {a = 1}", ["tensor<f32>"], []),
        ("@main() -> tensor<2xi1> attributes {f = (i32) -> i32}", [], ["tensor<2xi1>"]),
        (
            '@main(%a: tuple<tensor<f32>, tensor<f32>> {s = "{a, \\" ) ->"}, %b: !stablehlo.token)'
            " -> (tensor<?xf32> {i = \"[0]['a,b']\"}, tensor<i8>)",
            ["tuple<tensor<f32>, tensor<f32>>", "!stablehlo.token"],
            ["tensor<?xf32>", "tensor<i8>"],
        ),
    ],
)
def test_main_is_read_past_its_attributes(line, args, results):
    main = signature_of(f"module {{\n  func.func private @main.1(%x: tensor<i4>) {{\n  func.func {line} {{\n")
    assert ([each.text for each in main.args], [each.text for each in main.results]) == (args, results)


@pytest.mark.parametrize(
    ("text", "shape", "dtype"),
    [
        ("tensor<i1>", (), tf.bool),
        ("tensor<*xbf16>", None, tf.bfloat16),
        ("tensor<2x?xcomplex<f32>>", (2, None), tf.complex64),
        ("tensor<?xui8, #stablehlo.bounds<4>>", (None,), tf.uint8),
        ("tensor<3x!quant.uniform<i8:f32, 0.5>>", (3,), None),
    ],
)
def test_tensor_types(text, shape, dtype):
    assert (Type(text).shape, Type(text).dtype) == (shape, dtype)
