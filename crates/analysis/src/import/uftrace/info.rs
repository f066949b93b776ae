//! The file `info`: a binary header, then a `key:value` line for each fact about the run.

use std::path::Path;

use super::{Error, file_name, seconds};
use emberprof_model::mapped;
use emberprof_model::text;
use emberprof_model::{Mode, Run};

const MAGIC: &[u8] = b"Ftrace!\0";
const HEADER_SIZE: usize = 40;
/// ELF's numbers for little-endian and 64-bit.
const MACHINE: [u8; 2] = [1, 2];

/// What uftrace noted about a run.
pub struct Info(String);

impl Info {
    pub fn read(folder: &Path) -> Result<Self, Error> {
        let file = mapped::map_regular(&folder.join("info")).map_err(|error| Error::File("info".to_owned(), error))?;
        let (header, lines) = file.split_first_chunk::<HEADER_SIZE>().ok_or(Error::NotUftrace)?;
        match u32::from_le_bytes([header[8], header[9], header[10], header[11]]) {
            _ if !header.starts_with(MAGIC) => Err(Error::NotUftrace),
            _ if header[14..16] != MACHINE => Err(Error::Machine),
            4 => Ok(Self(text::decode(lines).into_owned())),
            version => Err(Error::Version(version)),
        }
    }

    /// What follows `key` on its line. The key includes its `:` or `=`, as in `osinfo:kernel=`.
    pub fn get(&self, key: &str) -> Option<&str> {
        // A group of lines opens with their number.
        self.0.lines().filter_map(|line| line.strip_prefix(key)).find(|value| !value.starts_with("lines="))
    }

    pub(super) fn run(&self) -> Run {
        let program = self.get("exename:").unwrap_or_default();
        let words = self.get("cmdline:").unwrap_or_default().split_whitespace();
        let command: Vec<_> =
            words.skip_while(|word| file_name(word) != file_name(program)).map(String::from).collect();
        let time = |key| seconds(self.get(key)?.trim_end_matches(" sec"));
        let status = self.get("exit_status:").and_then(|status| status.parse().ok());
        let version = self.get("uftrace_version:").and_then(|version| version.split(' ').next());
        Run {
            mode: Mode::Trace,
            producer: format!("uftrace {}", version.unwrap_or_default()).trim_end().to_owned(),
            command: if command.is_empty() { vec![program.to_owned()] } else { command },
            duration: time("elapsed_time:").unwrap_or(0),
            exit_status: status.map(|status| {
                if libc::WIFSIGNALED(status) { 128 + libc::WTERMSIG(status) } else { libc::WEXITSTATUS(status) }
            }),
            ..Run::default()
        }
    }
}
