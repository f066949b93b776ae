//! Machine code that is assembled into our own binary, to be copied into programs.

/// Assembles text into our own binary, with the constants that it uses.
macro_rules! assemble {
    ([$($line:expr),*] $(, $name:ident = $value:expr)* $(; $($constant:ident)*)?) => {
        #[allow(unsafe_code, unused_imports)]
        mod assembly {
            use super::*;
            std::arch::global_asm!($($line,)* $($name = const $value,)* $($($constant = const $constant,)*)?);
        }
    };
}

/// Declares a function that gives the machine code between two labels of such text.
macro_rules! assembled {
    ($(#[$doc:meta])* $visibility:vis fn $name:ident = $start:ident..$end:ident) => {
        $(#[$doc])*
        #[allow(unsafe_code)]
        $visibility fn $name() -> &'static [u8] {
            unsafe extern "C" {
                static $start: u8;
                static $end: u8;
            }
            // SAFETY: both labels lie in one read-only section, in this order.
            unsafe { std::slice::from_raw_parts(&raw const $start, (&raw const $end).addr() - (&raw const $start).addr()) }
        }
    };
}
pub(crate) use {assemble, assembled};
