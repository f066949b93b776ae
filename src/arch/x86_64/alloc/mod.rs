//! Allocator hooks.
