//! The root folder of a process in a container. Only Linux has those.

pub use system::Root;

#[cfg(target_os = "linux")]
mod system {
    use std::fs::File;
    use std::os::fd::OwnedFd;
    use std::path::Path;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, ResolveFlags, StatxFlags};

    use emberprof_model::mapped::{FIND_ONLY, open_found};

    pub struct Root(OwnedFd);

    impl Root {
        pub fn other_than_ours(path: &Path) -> Option<Self> {
            let identity = |path: &Path| {
                let status =
                    rustix::fs::statx(CWD, path, AtFlags::empty(), StatxFlags::INO | StatxFlags::MNT_ID).ok()?;
                Some((status.stx_mnt_id, status.stx_ino))
            };
            (identity(path) != identity(Path::new("/"))).then_some(())?;
            rustix::fs::open(path, FIND_ONLY | OFlags::DIRECTORY, Mode::empty()).ok().map(Self)
        }

        /// The regular file at `path`. No link leads out of the root.
        pub fn open(&self, path: &Path) -> Option<File> {
            open_found(rustix::fs::openat2(&self.0, path, FIND_ONLY, Mode::empty(), ResolveFlags::IN_ROOT).ok()?).ok()
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::fs::File;
    use std::path::Path;

    pub enum Root {}

    impl Root {
        pub fn other_than_ours(_: &Path) -> Option<Self> {
            None
        }

        pub fn open(&self, _: &Path) -> Option<File> {
            match *self {}
        }
    }
}
