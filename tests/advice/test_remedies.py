import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from tests.helpers import floats
from tests.helpers.command import run_cli, run_json, save_program


@pytest.mark.slow
def test_signatures_that_save_and_restore_are_left_out(tmp_path):
    root, file = tf.Module(), tf.TensorSpec([], tf.string)
    root.w = tf.Variable(floats(3, 2))

    def save(path):
        tf.raw_ops.Save(filename=path, tensor_names=["w"], data=[root.w.read_value()])
        return path

    def restore(path):
        return root.w.assign(tf.reshape(tf.raw_ops.Restore(file_pattern=path, tensor_name="w", dt=tf.float32), [3, 2]))

    signatures = {"infer": tf.function(lambda x: x @ root.w, [tf.TensorSpec([None, 3])])}
    tf.saved_model.save(
        root, tmp_path, signatures | {each.__name__: tf.function(each, [file]) for each in (save, restore)}
    )
    code, report = run_json(tmp_path)
    assert code == 1 and report["suggested_flags"] == ["--saved_model_signature_key=infer"]
    for format in ("text", "markdown", "html"):  # one remedy serves both blockers
        assert run_cli(tmp_path, f"--report={format}").out.count("a trial passed") == 1


@pytest.mark.slow
def test_a_tokenizer_is_named_and_cut_off(tmp_path):
    def program(text):
        return tf.tanh(tf.gather(floats(50, 8), tf.strings.to_hash_bucket_fast(text, 50)) @ floats(8, 8))

    file = save_program(tmp_path, program, text=tf.TensorSpec([None], tf.string)) / "saved_model.pb"
    graph = (proto := saved_model_pb2.SavedModel.FromString(file.read_bytes())).meta_graphs[0]
    nodes = [node for each in graph.graph_def.library.function for node in each.node_def]
    for each in (*nodes, *graph.meta_info_def.stripped_op_list.op):
        field = "op" if hasattr(each, "op") else "name"
        if getattr(each, field) == "StringToHashBucketFast":
            setattr(each, field, "TFText>FastWordpieceTokenizeWithOffsets")
    file.write_bytes(proto.SerializeToString())
    code, report = run_json(tmp_path)
    assert code == 1 and "tensorflow-text" in report["unsupported"][0]["reason"]
    assert report["suggested_flags"][0].startswith("--input_arrays=")
    assert run_cli(tmp_path, *report["suggested_flags"]).code == 0
