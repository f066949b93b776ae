//! Runs a seccomp filter, to learn what it would say of a system call.

use libc::{
    BPF_A, BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_DIV, BPF_IMM, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET,
    BPF_LD, BPF_LDX, BPF_LEN, BPF_LSH, BPF_MEM, BPF_MISC, BPF_MUL, BPF_NEG, BPF_OR, BPF_RET, BPF_RSH, BPF_ST, BPF_STX,
    BPF_SUB, BPF_X, BPF_XOR,
};

/// The words of a `struct seccomp_data`, as far as they are known.
pub type Input = [Option<u32>; 16];

/// The verdict of a program of 8-byte instructions. There is none if it depends on what is not known, or is not valid.
pub fn run(program: &[u8], input: &Input) -> Option<u32> {
    let mut steps = program.as_chunks::<8>().0.iter();
    let mut accumulator: u32 = 0;
    let mut index: u32 = 0;
    let mut memory = [0; libc::BPF_MEMWORDS as usize];
    loop {
        let &[low, high, if_true, if_false, ref constant @ ..] = steps.next()?;
        let code = u32::from(u16::from_ne_bytes([low, high]));
        let constant = u32::from_ne_bytes(*constant);
        let operand = if code & BPF_X == 0 { constant } else { index };
        let load = || match code & 0xe0 {
            BPF_ABS => *input.get(constant as usize / 4)?,
            BPF_IMM => Some(constant),
            BPF_MEM => memory.get(constant as usize).copied(),
            BPF_LEN => Some(4 * input.len() as u32),
            _ => None,
        };
        match code & 7 {
            BPF_LD => accumulator = load()?,
            BPF_LDX => index = load()?,
            BPF_ST => *memory.get_mut(constant as usize)? = accumulator,
            BPF_STX => *memory.get_mut(constant as usize)? = index,
            BPF_ALU => accumulator = compute(code & 0xf0, accumulator, operand)?,
            BPF_JMP => {
                let skipped = match code & 0xf0 {
                    BPF_JA => constant as usize,
                    test => usize::from(if holds(test, accumulator, operand)? { if_true } else { if_false }),
                };
                steps = steps.as_slice().get(skipped..)?.iter();
            }
            BPF_RET => return Some(if code & BPF_A == 0 { constant } else { accumulator }),
            BPF_MISC if code & 0x80 == 0 => index = accumulator,
            _ => accumulator = index,
        }
    }
}

fn compute(operation: u32, left: u32, right: u32) -> Option<u32> {
    Some(match operation {
        BPF_ADD => left.wrapping_add(right),
        BPF_SUB => left.wrapping_sub(right),
        BPF_MUL => left.wrapping_mul(right),
        BPF_DIV => left.checked_div(right)?,
        BPF_OR => left | right,
        BPF_AND => left & right,
        BPF_XOR => left ^ right,
        BPF_LSH => left.checked_shl(right)?,
        BPF_RSH => left.checked_shr(right)?,
        BPF_NEG => left.wrapping_neg(),
        _ => return None,
    })
}

fn holds(test: u32, left: u32, right: u32) -> Option<bool> {
    match test {
        BPF_JEQ => Some(left == right),
        BPF_JGT => Some(left > right),
        BPF_JGE => Some(left >= right),
        BPF_JSET => Some(left & right != 0),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assemble(steps: &[(u32, u8, u8, u32)]) -> Vec<u8> {
        let step = |&(code, if_true, if_false, constant): &(u32, u8, u8, u32)| {
            [&(code as u16).to_ne_bytes()[..], &[if_true, if_false], &constant.to_ne_bytes()].concat()
        };
        steps.iter().flat_map(step).collect()
    }

    #[test]
    fn a_verdict_follows_the_number_and_the_arguments_that_are_known() {
        // Call 9 gives 1 if bit 2 of its third argument is set, and 2 if not. Any other gives its own number.
        let program = assemble(&[
            (BPF_LD | BPF_ABS, 0, 0, 0),
            (BPF_JMP | BPF_JEQ, 1, 0, 9),
            (BPF_RET | BPF_A, 0, 0, 0),
            (BPF_LD | BPF_ABS, 0, 0, 32),
            (BPF_ALU | BPF_AND, 0, 0, 4),
            (BPF_JMP | BPF_JGT, 0, 1, 0),
            (BPF_RET, 0, 0, 1),
            (BPF_RET, 0, 0, 2),
        ]);
        for (number, third, verdict) in
            [(7, None, Some(7)), (9, Some(5), Some(1)), (9, Some(3), Some(2)), (9, None, None)]
        {
            let mut input = [None; 16];
            (input[0], input[8]) = (Some(number), third);
            assert_eq!(run(&program, &input), verdict);
        }
    }

    #[test]
    fn any_bytes_come_to_an_end() {
        let mut random = fastrand::Rng::with_seed(1);
        let verdicts = (0..5000).filter_map(|_| {
            let program: Vec<u8> = (0..random.usize(..200)).map(|_| random.u8(..) >> random.u8(..8)).collect();
            run(&program, &[Some(random.u32(..)); 16])
        });
        assert!(verdicts.count() > 100);
    }
}
