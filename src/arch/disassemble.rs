//! Decoding of machine code.
