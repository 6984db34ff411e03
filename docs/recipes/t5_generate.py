"""Hugging Face's `generate` loop for T5, in one file. Run it as t5_generate.py [BEAMS]; it downloads 240 MB."""

import sys

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from transformers import AutoTokenizer, TFT5ForConditionalGeneration

import tfrewrite

NAME, BEAMS = "google-t5/t5-small", int(sys.argv[1]) if sys.argv[1:] else 1
tokenizer, model = AutoTokenizer.from_pretrained(NAME), TFT5ForConditionalGeneration.from_pretrained(NAME)


@tf.function(input_signature=[tf.TensorSpec([1, 16], tf.int32, name) for name in ("input_ids", "attention_mask")])
def generate(input_ids, attention_mask):
    return {"ids": model.generate(input_ids, attention_mask=attention_mask, max_new_tokens=16, num_beams=BEAMS)}


text = "translate English to German: The house is wonderful."
tokens = {name: np.array([ids], "int32") for name, ids in tokenizer(text, padding="max_length", max_length=16).items()}
flatbuffer = tfrewrite.to_tflite(generate.get_concrete_function(), verify_inputs=tokens)

ids = Interpreter(model_content=flatbuffer).get_signature_runner()(**tokens)["ids"]
np.testing.assert_array_equal(ids, generate(**tokens)["ids"])
print(tokenizer.decode(ids[0], skip_special_tokens=True))
