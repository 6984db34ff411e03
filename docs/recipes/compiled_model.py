"""Runs a file in LiteRT's CompiledModel, whatever sizes its inputs and outputs have."""

import math

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.tensor_buffer import TensorBuffer

ROOM = 2**16  # the most elements that an output of your model can have


def run(file, arrays, key="serving_default"):
    model = CompiledModel.from_file(file)
    for name, array in arrays.items():
        if tuple(model.get_input_tensor_details(key)[name]["shape"]) != array.shape:
            model.resize_input_tensor_by_name(key, name, array.shape)
    inputs = {name: model.create_input_buffer_by_name(key, name) for name in arrays}
    for name, buffer in inputs.items():
        buffer.write(arrays[name])
    # The sizes of the outputs are known only after the run, so each gets a buffer with room to spare.
    outputs = {
        name: TensorBuffer.create_from_host_memory(np.zeros(ROOM, detail["dtype"]))
        for name, detail in model.get_output_tensor_details(key).items()
    }
    model.run_by_name(key, inputs, outputs)
    return {
        name: outputs[name].read(math.prod(detail["shape"]), detail["dtype"]).reshape(detail["shape"])
        for name, detail in model.get_output_tensor_details(key).items()
    }
