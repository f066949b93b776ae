//! HotSpot's disassembler plug-in, on the decoder that `emberprof annotate` uses.
//!
//! The JVM calls one function. That reports each instruction through two callbacks, between which the JVM
//! prints addresses, names and comments of its own.
#![allow(unsafe_code)]

#[allow(dead_code, reason = "the JVM needs less of an instruction than annotate does")]
#[path = "../crates/symbols/src/disassemble/instruction.rs"]
mod instruction;
#[allow(dead_code, reason = "the JVM has no use for linkers' stubs")]
#[cfg_attr(target_arch = "aarch64", path = "../crates/symbols/src/disassemble/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "../crates/symbols/src/disassemble/x86_64.rs")]
mod processor;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null_mut, without_provenance_mut};

use instruction::{Instruction, Syntax, Usage};

type Event = unsafe extern "C" fn(stream: *mut c_void, tag: *const c_char, value: *mut c_void) -> *mut c_void;
type Printf = unsafe extern "C" fn(stream: *mut c_void, format: *const c_char, ...) -> c_int;

unsafe extern "C" {
    #[cfg_attr(target_vendor = "apple", link_name = "__stdoutp")]
    static stdout: *mut c_void;
    fn fprintf(stream: *mut c_void, format: *const c_char, ...) -> c_int;
}

/// `emberprof hsdis` knows its own plug-in by the first words.
const HELP: &str = "emberprof's hsdis takes the options intel and att, on x86-64\n";
/// The name that binutils gives the processor, which JITWatch looks for.
const MACHINE: &CStr = if cfg!(target_arch = "aarch64") { c"aarch64" } else { c"i386:x86-64" };

/// Decodes the code from `start` to `end`, a copy of which is at `bytes`, and gives the address that it reached.
///
/// # Safety
///
/// `bytes` must point to `length` readable bytes, `options` must be null or a C string, and each callback must
/// accept its stream. Where `print` is null, `print_stream` must be null or a `FILE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn decode_instructions_virtual(
    start: usize,
    end: usize,
    bytes: *const u8,
    length: usize,
    event: Option<Event>,
    event_stream: *mut c_void,
    print: Option<Printf>,
    print_stream: *mut c_void,
    options: *const c_char,
    newline: c_int,
) -> *mut c_void {
    // SAFETY: the caller vouches for each pointer that is not null, and the C library has set `stdout`.
    let (code, options, print_stream) = unsafe {
        (
            if bytes.is_null() {
                &[]
            } else {
                std::slice::from_raw_parts(bytes, length.min(end.saturating_sub(start)))
            },
            if options.is_null() { c"" } else { CStr::from_ptr(options) },
            if print.is_none() && print_stream.is_null() { stdout } else { print_stream },
        )
    };
    let host = Host { event, event_stream, print: print.unwrap_or(fprintf), print_stream, newline: newline != 0 };
    // A panic that reached the JVM would abort it.
    catch_unwind(AssertUnwindSafe(|| host.list(code, start, &options.to_string_lossy())))
        .map_or(null_mut(), without_provenance_mut)
}

/// The caller's callbacks.
struct Host {
    event: Option<Event>,
    event_stream: *mut c_void,
    print: Printf,
    print_stream: *mut c_void,
    newline: bool,
}

impl Host {
    fn list(&self, mut code: &[u8], mut address: usize, options: &str) -> usize {
        let mut syntax = Syntax::Att;
        // The JVM passes its own options along, so unknown ones are no error.
        for option in options.to_lowercase().split([',', ' ']) {
            match option {
                "intel" => syntax = Syntax::Intel,
                "att" => syntax = Syntax::Att,
                "help" => self.print(HELP),
                _ => {}
            }
        }
        let mut decode = processor::decoder(Some(syntax));
        self.event(c"insns", address);
        self.event(c"mach", MACHINE.as_ptr().expose_provenance());
        while !code.is_empty() {
            let instruction = decode(code, address as u64);
            self.instruction(&instruction);
            (code, address) = (&code[instruction.length..], address + instruction.length);
        }
        self.event(c"/insns", address);
        address
    }

    fn instruction(&self, instruction: &Instruction) {
        let address = instruction.address as usize;
        self.event(c"insn", address);
        // With no listener, as under `print-raw`, nobody else starts and ends the line.
        if self.event.is_none() {
            self.print(&format!("  {address:#018x}: "));
        }
        let target = instruction.reference.filter(|reference| matches!(reference.usage, Usage::Jump | Usage::Call));
        match target.zip(instruction.text.rfind(' ')) {
            Some((target, space)) => {
                self.print(&instruction.text[..=space]);
                // The JVM prints an address by name if it has one.
                if !self.event(c"addr", target.address as usize) {
                    self.print(&format!("{:#018x}", target.address));
                }
            }
            None => self.print(&instruction.text),
        }
        self.event(c"/insn", address + instruction.length);
        if self.newline || self.event.is_none() {
            self.print("\n");
        }
    }

    /// Tells the caller of something, and gives whether it has dealt with it.
    fn event(&self, tag: &CStr, value: usize) -> bool {
        let value = std::ptr::with_exposed_provenance_mut(value);
        // SAFETY: the callback came with this stream, and `tag` outlives the call.
        self.event.is_some_and(|event| !unsafe { event(self.event_stream, tag.as_ptr(), value) }.is_null())
    }

    fn print(&self, text: &str) {
        let text = CString::new(text).unwrap_or_default();
        // SAFETY: the callback came with this stream, and the format takes exactly the one C string. The text
        // is never the format, since AT&T syntax is full of `%`.
        unsafe { (self.print)(self.print_stream, c"%s".as_ptr(), text.as_ptr()) };
    }
}
