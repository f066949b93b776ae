//! Processes.
#![allow(unsafe_code)]

pub mod supervisor;
