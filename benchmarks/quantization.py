"""Size, speed and tokens of T5-small's `generate` for each way to shrink weights: python benchmarks/quantization.py

It runs the recipe, which needs `transformers<5` and downloads 240 MB.
"""

import os
import runpy
import sys
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from ai_edge_litert.interpreter import Interpreter

import tfrewrite


def main() -> None:
    sys.argv[1:] = []
    recipe = runpy.run_path(str(Path(__file__).parents[1] / "docs" / "recipes" / "t5_generate.py"))
    function, tokens = recipe["generate"].get_concrete_function(), recipe["tokens"]
    print("| Weights | MB | ms | Tokens |\n|---|--:|--:|---|")
    for mode in (None, "float16", "dynamic_range", "int4"):
        content = tfrewrite.to_tflite(function, quantize=mode, verify=False) if mode else recipe["flatbuffer"]
        call, seconds = Interpreter(model_content=content, num_threads=1).get_signature_runner(), []
        for _ in range(8):
            start = time.process_time()
            ids = call(**tokens)["ids"]
            seconds.append(time.process_time() - start)
        text = recipe["tokenizer"].decode(ids[0], skip_special_tokens=True)
        print(f"| {mode or 'float32'} | {len(content) / 1e6:.0f} | {1000 * min(seconds):.0f} | {text} |", flush=True)


if __name__ == "__main__":
    main()
