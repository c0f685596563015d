"""`reference.py MODEL OUTPUT [MODE [SAMPLES]]` runs TensorFlow's converter and prints its time."""

import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf


def main(model: str, output: str, quantize: str = "", samples: str = "") -> None:
    start = time.perf_counter()
    converter = tf.lite.TFLiteConverter.from_saved_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if quantize else []
    converter.target_spec.supported_types = [tf.float16] if quantize == "fp16" else []
    if samples:
        converter.representative_dataset = lambda: ([x[None]] for x in np.load(samples))
    Path(output).write_bytes(converter.convert())
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
