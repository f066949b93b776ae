//! HotSpot's compressed streams: line tables, and the records of inlined calls.

/// How a JVM writes its variable-length integers.
#[derive(Clone, Copy, Debug)]
pub struct Coding {
    /// What is added to each byte.
    excess: u8,
}

/// One of the methods that an instruction belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope {
    /// An index into the compiled method's metadata.
    pub method: usize,
    /// Nothing on the way into the method.
    pub bytecode: Option<u32>,
}

impl Coding {
    /// Since JDK 20 no byte is zero.
    pub fn of_release(release: u32) -> Self {
        Self { excess: (release >= 20).into() }
    }

    fn unsigned(self, bytes: &mut &[u8]) -> Option<u32> {
        let mut sum = 0u32;
        for position in 0..5 {
            let byte = *bytes.split_off_first()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.excess)?) << (6 * position));
            if byte < 192 {
                break;
            }
        }
        Some(sum)
    }

    /// A negative number comes back as its two's complement.
    fn signed(self, bytes: &mut &[u8]) -> Option<u32> {
        self.unsigned(bytes).map(|value| (value >> 1) ^ (value & 1).wrapping_neg())
    }

    /// Pairs of a bytecode index and a line, by rising index.
    pub fn line_table(self, mut bytes: &[u8]) -> Vec<(u32, u32)> {
        let next = |&(bytecode, line): &(u32, u32)| {
            let (more_bytecode, more_lines) = match *bytes.split_off_first()? {
                0 => return None,
                255 => (self.signed(&mut bytes)?, self.signed(&mut bytes)?),
                byte => ((byte >> 3).into(), (byte & 7).into()),
            };
            Some((bytecode.wrapping_add(more_bytecode), line.wrapping_add(more_lines)))
        };
        let mut table: Vec<_> = std::iter::successors(Some((0, 0)), next).skip(1).collect();
        table.sort_by_key(|&(bytecode, _)| bytecode);
        table
    }

    /// The scope at `offset` and its callers, innermost first.
    pub fn scopes(self, data: &[u8], mut offset: u32) -> Option<Vec<Scope>> {
        let mut scopes = Vec::new();
        while offset != 0 {
            let mut bytes = data.get(offset as usize..)?;
            // A caller's record is written before its callee's, so a chain cannot loop.
            offset = self.unsigned(&mut bytes).filter(|&caller| caller < offset)?;
            let method = self.unsigned(&mut bytes)?.checked_sub(1)? as usize;
            scopes.push(Scope { method, bytecode: self.unsigned(&mut bytes)?.checked_sub(1) });
        }
        Some(scopes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_codings() {
        // Line 100, then 2 bytecodes and 1 line on, then 40 bytecodes on and 3 lines back.
        let lines = [(0, 100), (2, 101), (42, 98)];
        assert_eq!(Coding::of_release(17).line_table(&[255, 0, 200, 0, 17, 255, 80, 5, 0, 9]), lines);
        assert_eq!(Coding::of_release(21).line_table(&[255, 1, 201, 1, 17, 255, 81, 6, 0, 9]), lines);
        let scopes = [Scope { method: 1, bytecode: None }, Scope { method: 0, bytecode: Some(7) }];
        assert_eq!(Coding::of_release(17).scopes(&[255, 0, 1, 8, 1, 2, 0], 4).unwrap(), scopes);
        assert_eq!(Coding::of_release(17).scopes(&[255, 1, 1, 1], 1), None, "its own caller");
    }

    #[test]
    fn garbage_gives_no_more_entries_than_it_has_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let bytes: Vec<_> =
                (0..random.usize(..40)).map(|_| [random.u8(..), random.u8(..9), 255][random.usize(..3)]).collect();
            let coding = Coding::of_release(random.u32(17..23));
            assert!(coding.line_table(&bytes).len() <= bytes.len());
            assert!(coding.scopes(&bytes, random.u32(..40)).unwrap_or_default().len() <= bytes.len());
        }
    }
}
