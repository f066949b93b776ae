//! Memory of a profiled program, from wherever it comes.

/// The longest read that [`Memory::bytes`] makes. Lengths are read from memory that may hold anything.
const MAX_READ: usize = 16 << 20;

macro_rules! integer_readers {
    ($($type:ident)*) => {$(
        fn $type(&self, address: u64) -> Option<$type> {
            let mut bytes = [0; size_of::<$type>()];
            self.read(address, &mut bytes).map(|()| $type::from_le_bytes(bytes))
        }
    )*};
}

/// Little-endian memory. Any read may fail.
pub trait Memory {
    /// Fills all of `into`, or fails.
    fn read(&self, address: u64, into: &mut [u8]) -> Option<()>;

    /// Changes a living process. Copies cannot be written.
    fn write(&self, _address: u64, _bytes: &[u8]) -> Option<()> {
        None
    }

    integer_readers!(u8 u16 u32 u64 i32);

    /// The word at an offset from an address that may be anything.
    fn field(&self, base: u64, offset: u64) -> Option<u64> {
        self.u64(base.checked_add(offset)?)
    }

    fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = (length <= MAX_READ).then(|| vec![0; length])?;
        self.read(address, &mut bytes).map(|()| bytes)
    }

    /// An array of 64-bit words.
    fn words(&self, address: u64, count: u64) -> Option<Vec<u64>> {
        let bytes = self.bytes(address, count.checked_mul(8)? as usize)?;
        Some(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect())
    }

    /// A string that ends with a zero byte within about `longest` bytes.
    fn c_string(&self, address: u64, longest: usize) -> Option<String> {
        // Aligned pieces never cross into a page that the string does not reach.
        const PIECE: u64 = 256;
        let mut text = Vec::new();
        while text.len() <= longest {
            let at = address.checked_add(text.len() as u64)?;
            let piece = self.bytes(at, (PIECE - at % PIECE) as usize)?;
            text.extend(piece.iter().take_while(|&&byte| byte != 0));
            if piece.contains(&0) {
                return Some(String::from_utf8_lossy(&text).into_owned());
            }
        }
        None
    }
}

/// The bytes that lay at some address, such as the top of a stack.
#[derive(Clone, Copy, Debug)]
pub struct StackCopy<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

impl Memory for StackCopy<'_> {
    #[inline]
    fn u64(&self, address: u64) -> Option<u64> {
        let start = usize::try_from(address.checked_sub(self.address)?).ok()?;
        self.bytes.get(start..)?.first_chunk().copied().map(u64::from_le_bytes)
    }

    fn read(&self, address: u64, into: &mut [u8]) -> Option<()> {
        let start = usize::try_from(address.checked_sub(self.address)?).ok()?;
        into.copy_from_slice(self.bytes.get(start..)?.get(..into.len())?);
        Some(())
    }
}

/// The memory of a process that is gone.
pub struct NoMemory;

impl Memory for NoMemory {
    fn read(&self, _: u64, _: &mut [u8]) -> Option<()> {
        None
    }
}
