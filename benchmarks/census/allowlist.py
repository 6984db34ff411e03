"""Writes docs/select_tf_ops.txt: the raw ops that the installed TensorFlow allows as Select TF ops.

There is no Python API for that, so this calls the C++ function. It works with the Linux wheel.
"""

from __future__ import annotations

import ctypes
from pathlib import Path

import tensorflow as tf

_IS_ALLOWED = "_ZN6tflite4flex19IsAllowlistedFlexOpERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"


class _String(ctypes.Structure):
    """A std::string of libstdc++."""

    _fields_ = (("data", ctypes.c_char_p), ("size", ctypes.c_size_t), ("capacity", ctypes.c_size_t * 2))


if __name__ == "__main__":
    is_allowed = ctypes.CDLL(str(Path(tf.__file__).with_name("libtensorflow_cc.so.2")))[_IS_ALLOWED]
    is_allowed.restype = ctypes.c_bool
    ops = [
        op
        for op in sorted(dir(tf.raw_ops))
        if op[0].isupper() and is_allowed(ctypes.byref(_String(op.encode(), len(op))))
    ]
    (Path(__file__).parents[2] / "docs" / "select_tf_ops.txt").write_text("\n".join(ops) + "\n", "utf-8")
