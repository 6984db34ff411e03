from tfrewrite.support import tf_private


def test_op_registry():
    assert [arg.name for arg in tf_private.op_def("TensorListGetItem").output_arg] == ["item"]
    assert tf_private.op_def("NoSuchOp") is None
