"""Child processes, because the converter, the interpreter and TensorFlow's kernels abort or hang on some models."""
