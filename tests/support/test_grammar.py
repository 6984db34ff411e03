import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.core.framework import types_pb2

from tfrewrite import GraphImportConfig, UsageError

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("?,28,28:*:", ((None, 28, 28), None, ())),
        ("[-1, 2] : (None,) : []", ((None, 2), (None,), ())),
        ("1,,1: , :,2", ((1, 1), (), (2,))),
        ("'0,1:2:3,'", ((0, 1), (2,), (3,))),
    ],
)
def test_shapes(text, shapes):
    assert GraphImportConfig.from_flags(input_arrays="a,b:1,,c", input_shapes=text).input_shapes == shapes


def test_types():
    config = GraphImportConfig.from_flags(input_arrays="a,b,c,d", input_data_types="float32, ,INT64,DT_HALF")
    assert config.input_data_types == ("DT_FLOAT", None, "DT_INT64", "DT_HALF")


@pytest.mark.parametrize(
    ("flags", "culprit"),
    [
        ({"input_arrays": "a,b,a:0"}, "'a' is repeated"),
        ({"input_arrays": "a,b", "input_shapes": "1"}, "--input_shapes has 1 entry for 2"),
        ({"input_arrays": "a", "input_data_types": "bool,bool"}, "--input_data_types has 2 entries for 1"),
        ({"input_data_types": "DT_FLAOT"}, "'DT_FLAOT'. Did you mean 'DT_FLOAT'"),
        ({"input_data_types": "DT_INVALID"}, "DT_INVALID is not a type"),
        ({"input_shapes": "1,x"}, "'x'"),
        ({"input_shapes": "1,-2"}, "'-2'"),
        ({"constant_inputs": "a=1,b="}, "NAME=VALUE"),
        ({"constant_inputs": "a=1,a=2"}, "'a' is repeated"),
        ({"input_shapes": "*,2"}, r"'\*'"),
        ({"input_shape": "1"}, "Did you mean 'input_shapes'"),
    ],
)
def test_error_names_the_culprit(flags, culprit):
    with pytest.raises(UsageError, match=culprit):
        GraphImportConfig.from_flags(**flags)


def test_str_shows_every_field():
    text = str(GraphImportConfig.from_flags(input_arrays="x,n", input_data_types="float,", input_shapes="?,3:"))
    assert "x: DT_FLOAT [?,3]" in text and "n: type from the graph []" in text
    assert all(f"{name}:" in text for name in GraphImportConfig.__dataclass_fields__)


@settings(derandomize=True, database=None)
@given(st.lists(st.none() | st.lists(st.none() | st.integers(0, 2**40)).map(tuple), min_size=1))
def test_printed_shapes_parse_back(shapes):
    text = str(GraphImportConfig(input_shapes=tuple(shapes))).split("input_shapes: ")[1].splitlines()[0]
    assert GraphImportConfig.from_flags(input_shapes=text).input_shapes == tuple(shapes)


def test_every_type_of_tensorflow_is_known():
    for name in set(types_pb2.DataType.keys()) - {"DT_INVALID"}:
        assert GraphImportConfig.from_flags(input_data_types=name).input_data_types == (name.removesuffix("_REF"),)


def test_constants():
    config = GraphImportConfig.from_flags(constant_inputs="training=false, a/b:1 = [[1,2], [3,4]],rate=16000,")
    assert config.constant_inputs == (("training", "false"), ("a/b:1", "[[1,2], [3,4]]"), ("rate", "16000"))
