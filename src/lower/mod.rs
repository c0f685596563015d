//! From the source module to the program that will be written.
