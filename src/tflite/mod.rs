//! The `.tflite` format.
