import gc
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["TFREWRITE_VERIFY_IR"] = "1"
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # its answers depend on the CPU

os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # XlaDynamicUpdateSlice is compiled for each new shape

import pytest

pytest.register_assert_rewrite("tests.helpers")
pytest_plugins = ["tests.helpers.rule_table"]


def pytest_collection_finish():
    """Python's collector would walk the million objects of TensorFlow's import again and again."""
    gc.freeze()
    gc.set_threshold(100_000)
