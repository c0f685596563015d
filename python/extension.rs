//! The Python extension for the tests. It links the library that the command was built from, where
//! maturin would compile that again.

use tflite_fuse as _;
