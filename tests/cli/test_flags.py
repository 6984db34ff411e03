import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers import ROOT
from tests.helpers.command import assert_refused, run_cli
from tfrewrite import UsageError
from tfrewrite.cli import flags

pytestmark = pytest.mark.quick

NAMES = re.findall(r"^  --(?:\[no\])?(\w+)", flags.help_text(), re.MULTILINE)
CLEAN = ["my model", "--input_arrays=a,b", "--input_shapes=?,3:2", "--output=a b.pb", "--nooptimize_loops"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flagfile_as_people_save_it(tmp_path, encoding):
    (tmp_path / "inner").write_text('--output="a b.pb"\r\n', encoding)
    lines = [
        "--input_arrays = [a, b,] ",
        "",
        "# café",
        "  --input_shapes '[?, 3]:[2]' \\",
        "--nooptimize_loops  # slow",
    ]
    (tmp_path / "flags").write_text("\r\n".join([*lines, f"--flagfile={tmp_path / 'inner'}", "my model"]), encoding)
    assert flags.parse(["--flagfile", str(tmp_path / "flags")]) == flags.parse(CLEAN)


def test_flagfile_that_includes_itself(tmp_path):
    (tmp_path / "flags").write_text(f"--flagfile={tmp_path / 'flags'}")
    assert_refused(run_cli("m", f"--flagfile={tmp_path / 'flags'}"), "includes itself")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("--flagfile=missing", "cannot read 'missing'"),
        ("--supported_ops_file=missing", "cannot read 'missing'"),
        ("--jobs=0", "--jobs"),
        ("--rtol=-1", "--rtol"),
        ("--atol=nan", "--atol"),
        ("--time_limit=0", "--time_limit"),
        ("--quantize=int3", "int4"),
        ("--quantize=float16 --output=m.pb", "ends in .tflite"),
        ("--target=xla --output=m.tflite", "--target=flex or gpu or micro or tflite or web"),
        ("--noverify --verify_inputs=a.npz", "--noverify"),
        ("--report=pdf", "junit"),
        ("--output=", "--output is empty"),
        ("--check --output=m.pb", "writes nothing"),
        ("--quantize=int16x8", "--calibration_inputs"),
        ("--calibration_inputs=a.npz", "--quantize=int8"),
        ("--inference_input_type=QUANTIZED_UINT8", "is for --quantize=int8"),
        ("--inference_output_type=int8 --quantize=int16x8 --calibration_inputs=a.npz", "is for --quantize=int8"),
        ("--quantize=int8 --calibration_inputs=a.npz --target=flex", "Select TF runtime has no kernels"),
        ("--target=micro --quantize=dynamic_range", "int8 or int16x8"),
        ("--target=micro --optimize_loops", "--optimize_loops"),
        ("--unroll --keep_lstm_fusion", "--keep_lstm_fusion"),
        ("--stream_frames=0", "whole number"),
        ("--c_array=m.h", "ends in .c"),
        ("--c_array=m.c --output=m.pb", "ends in .tflite"),
        ("--verfy", "Did you mean 'verify'"),
    ],
)
def test_bad_flag(args, cause):
    assert_refused(run_cli("m", *args.split()), cause)


@settings(max_examples=500, derandomize=True, database=None, deadline=None)
@given(
    st.lists(
        st.tuples(st.sampled_from([*NAMES, "flagfile"]), st.text("ab019?*:,[]()'\" -=e\0é²", max_size=8)), max_size=3
    )
)
def test_any_flags_parse_or_are_a_usage_error(pairs):
    with contextlib.suppress(UsageError):
        config = flags.parse(["m", *(f"--{name}={value}" for name, value in pairs)]).config
        given = dict(pairs).get("output_arrays", "")
        assert all(name in given and name in str(config) for name in config.output_arrays)


def test_every_flag_is_in_the_manual():
    manual = "".join((ROOT / "docs" / name).read_text() for name in ("flags.md", "tflite_convert.md"))
    assert [name for name in NAMES if not re.search(rf"--(\[no\])?{name}\b", manual)] == []
