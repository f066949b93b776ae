use super::Width::*;
use super::*;

fn decoded(arch: Arch, bytes: &[u8]) -> Vec<Instruction> {
    disassemble(arch, Some(Syntax::Intel), Text { address: 0x1000, bytes, data: &[], starts: &[] }).collect()
}

#[test]
fn tells_vectors_from_scalars_in_vector_registers() {
    for (arch, bytes, text, width) in [
        (Arch::X86_64, "4801d8", "add     rax, rbx", Scalar),
        (Arch::X86_64, "f30f59c1", "mulss   xmm0, xmm1", Scalar),
        (Arch::X86_64, "c4e2f1b9c2", "vfmadd231sd xmm0, xmm1, xmm2", Scalar),
        (Arch::X86_64, "66480f7ec0", "movq    rax, xmm0", Scalar),
        (Arch::X86_64, "660fefc0", "pxor    xmm0, xmm0", Scalar),
        (Arch::X86_64, "660fefc1", "pxor    xmm0, xmm1", Vector128),
        (Arch::X86_64, "0f1007", "movups  xmm0, [rdi]", Vector128),
        (Arch::X86_64, "660f73d003", "psrlq   xmm0, 3", Vector128),
        (Arch::X86_64, "c5fc59c1", "vmulps  ymm0, ymm0, ymm1", Vector256),
        (Arch::X86_64, "62f17c4959c1", "vmulps  zmm0{k1}, zmm0, zmm1", Vector512),
        (Arch::Aarch64, "0008211e", "fmul    s0, s0, s1", Scalar),
        (Arch::Aarch64, "00dc216e", "fmul    v0.4s, v0.4s, v1.4s", Vector128),
        (Arch::Aarch64, "00088165", "fmul    z0.s, z0.s, z1.s", Scalable),
        (Arch::Aarch64, "001ca125", "whilelo p0.s, x0, x1", Scalable),
        (Arch::Aarch64, "0000c03d", "ldr     q0, [x0]", Vector128),
    ] {
        let found: Vec<_> =
            decoded(arch, &hex::decode(bytes).unwrap()).into_iter().map(|one| (one.text, one.width)).collect();
        assert_eq!(found, [(text.to_owned(), Some(width))]);
    }
}

#[test]
fn every_byte_of_garbage_is_listed_once_and_known_starts_hold() {
    let mut random = fastrand::Rng::with_seed(5);
    for arch in [Arch::X86_64, Arch::Aarch64].repeat(200) {
        let bytes: Vec<u8> = (0..random.usize(1..200)).map(|_| random.u8(..)).collect();
        let address = random.choice([0, 0x1000, u64::MAX - 200]).unwrap();
        let mut inside = || address + random.u64(..bytes.len() as u64);
        let (data, starts) = ([(inside(), inside()), (inside(), inside())], [inside()]);
        let text = Text { address, bytes: &bytes, data: &data, starts: &starts };
        let listed: Vec<_> = disassemble(arch, Some(Syntax::Att), text).collect();
        let end =
            listed.iter().try_fold(address, |next, one| (one.address == next).then_some(next + one.length as u64));
        assert_eq!(end, Some(address + bytes.len() as u64));
        assert!(listed.iter().any(|one| one.address == starts[0]));
    }
}
