//! What a process has mapped.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

pub use emberprof_pipeline::Mapping;

/// The mappings of a process, by rising address. Any of its threads' ids will do.
pub fn read(pid: u32) -> io::Result<Vec<Mapping>> {
    Ok(std::fs::read(format!("/proc/{pid}/maps"))?.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

/// Those of a process's mappings that hold code.
pub fn executable(pid: u32) -> Vec<Mapping> {
    read(pid).unwrap_or_default().into_iter().filter(|mapping| mapping.executable).collect()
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
    use std::path::Path;

    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_loses_the_mark_of_deletion() {
        let mapping = parse(b"5000-6000 r-xp 00002000 fe:00 42       /opt/my app/a.out (deleted)").unwrap();
        assert_eq!((mapping.start, mapping.end, mapping.offset, mapping.executable), (0x5000, 0x6000, 0x2000, true));
        assert_eq!(mapping.path(), Some(Path::new("/opt/my app/a.out")));
        assert_eq!(parse(b"5000-6000 rwxp 00000000 00:00 0 ").unwrap().path(), None);
    }
}
