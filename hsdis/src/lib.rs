//! A disassembler plug-in for HotSpot.
