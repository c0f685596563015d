"""Gives files to the readers of TFLite metadata in `tflite-support`, for `test_metadata.py`."""

import json
import os
import pickle
import sys

import numpy as np

# The package would import TensorFlow for its documentation, which fails with its old protobuf.
sys.modules["tensorflow"] = None

from tensorflow_lite_support.metadata.python import metadata
from tensorflow_lite_support.python.task.vision import image_classifier, object_detector
from tensorflow_lite_support.python.task.vision.core.tensor_image import TensorImage


def classify(path, pixels):
    """The score of each label, for each output."""
    classifier = image_classifier.ImageClassifier.create_from_file(path)
    heads = classifier.classify(TensorImage.create_from_array(pixels)).classifications
    return [{one.category_name: one.score for one in head.categories} for head in heads]


def detect(path, pixels):
    """The label, the score, and the left, top, width and height of each detection."""
    detector = object_detector.ObjectDetector.create_from_file(path)
    found = detector.detect(TensorImage.create_from_array(pixels)).detections
    parts = ((one.categories[0], one.bounding_box) for one in found)
    return [
        (c.category_name, c.score, [b.origin_x, b.origin_y, b.width, b.height]) for c, b in parts
    ]


def display(path, _):
    """The metadata by the full schema, and the packed files."""
    shown = metadata.MetadataDisplayer.with_model_file(path)
    names = shown.get_packed_associated_file_list()
    files = {name: shown.get_associated_file_buffer(name) for name in names}
    return json.loads(shown.get_metadata_json()), files


def serve():
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek(1):
        task, path, image = pickle.load(sys.stdin.buffer)
        try:
            # A pickle of NumPy 2's arrays does not load in NumPy 1.
            answer = globals()[task](path, np.array(image, np.uint8))
        except (RuntimeError, ValueError) as error:
            answer = str(error)
        pickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    serve()
