//! What a process has mapped.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// One mapping, from `/proc` or from a perf event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// Where in the file it starts.
    pub offset: u64,
    /// 0 where no file is behind it.
    pub inode: u64,
    pub readable: bool,
    pub writable: bool,
    pub executable: bool,
    pub shared: bool,
    /// A file's path, with ` (deleted)` after it once it is gone; a name such as `[vdso]`; or nothing.
    pub name: PathBuf,
}

impl Mapping {
    /// The path that the mapped file has or had.
    pub fn path(&self) -> Option<&Path> {
        let name = self.name.as_os_str().as_bytes();
        let path = Path::new(OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)));
        (self.inode != 0 && path.is_absolute()).then_some(path)
    }

    pub fn is_vdso(&self) -> bool {
        self.name == Path::new("[vdso]")
    }
}

/// The mappings of a process, by rising address. Any of its threads' ids will do.
pub fn read(pid: u32) -> io::Result<Vec<Mapping>> {
    Ok(std::fs::read(format!("/proc/{pid}/maps"))?.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

fn parse(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), permissions, offset, _device, inode) =
        (next()?.split_once('-')?, next()?, next()?, next()?, next()?);
    Some(Mapping {
        start: hex(start)?,
        end: hex(end)?,
        offset: hex(offset)?,
        inode: inode.parse().ok()?,
        readable: permissions.contains('r'),
        writable: permissions.contains('w'),
        executable: permissions.contains('x'),
        shared: permissions.contains('s'),
        name: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_loses_the_mark_of_deletion() {
        let mapping = parse(b"5000-6000 r-xp 00002000 fe:00 42       /opt/my app/a.out (deleted)").unwrap();
        assert_eq!((mapping.start, mapping.end, mapping.offset, mapping.executable), (0x5000, 0x6000, 0x2000, true));
        assert_eq!(mapping.path(), Some(Path::new("/opt/my app/a.out")));
        assert_eq!(parse(b"5000-6000 rwxp 00000000 00:00 0 ").unwrap().path(), None);
    }
}
