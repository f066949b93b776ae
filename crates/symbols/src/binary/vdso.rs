//! The vDSO, which is in no file.
#![allow(unsafe_code)]

use super::Binary;

impl Binary {
    /// Every 64-bit process on a machine has the same vDSO, and ours can be read even when the program has ended.
    #[cfg(target_os = "linux")]
    pub fn own_vdso() -> Option<Self> {
        use object::NativeEndian;
        use object::elf::FileHeader64;

        // SAFETY: `getauxval` has no preconditions.
        let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as *const FileHeader64<NativeEndian>;
        // SAFETY: unless it is null, the kernel has mapped a whole ELF file there for as long as we live.
        let header = unsafe { start.as_ref() }?;
        let section_headers = u64::from(header.e_shnum.get(NativeEndian) * header.e_shentsize.get(NativeEndian));
        let size = header.e_shoff.get(NativeEndian) + section_headers;
        // SAFETY: the section headers are the last part of that file.
        let bytes = unsafe { std::slice::from_raw_parts(start.cast::<u8>(), size as usize) };
        Self::from_bytes("[vdso]", bytes.to_vec()).ok()
    }

    /// Only Linux has a vDSO.
    #[cfg(not(target_os = "linux"))]
    pub fn own_vdso() -> Option<Self> {
        None
    }
}
