"""Boxes and scores for the tests of non-max suppression."""

import numpy as np

from harness import ints, uniform


def boxes(*lead):
    """Ordinary boxes, many of which overlap."""
    corner = uniform(*lead, 2, low=0.05, high=0.6)
    return np.concatenate([corner, corner + uniform(*lead, 2, low=0.1, high=0.5)], -1)


def detections(*lead):
    return boxes(*lead), uniform(*lead)


def grid_boxes(*lead):
    """Boxes that are often flat, inside out, copies of another, or without a positive coordinate.

    Their IoUs are simple fractions, so they meet thresholds exactly.
    """
    return ints(*lead, 4, low=-2, high=3).astype(np.float32)


def tied_scores(*lead):
    """A few values, some negative, each of which occurs often."""
    return ints(*lead, low=-2, high=4).astype(np.float32) / 4


def awkward(*lead):
    return grid_boxes(*lead), tied_scores(*lead)
