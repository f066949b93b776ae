use super::*;
use crate::query::regions::{Extent, Leaves};
use emberprof_model::*;
use emberprof_symbols::CodeReader;
use emberprof_symbols::disassemble::Syntax;

/// A loop of `vmulps ymm0, ymm0, ymm1; dec ecx; jne`, a call, a return, and four bytes of data.
const LOOP: [u8; 18] = [0xc5, 0xfc, 0x59, 0xc1, 0xff, 0xc9, 0x75, 0xf8, 0xe8, 0xf3, 0, 0, 0, 0xc3, 1, 2, 3, 4];

/// Two compiled versions of one method at the same address, and the same method interpreted.
fn profile() -> Profile {
    let mut builder = Builder::new(Run { unit: Unit::Count, ..Run::default() });
    let (thread, file) = (builder.thread(Thread::default()), Some(builder.file("src/Dot.java")));
    let mut place = |name: &str, line, bytecode| {
        let function =
            builder.function(Function { name: name.into(), library: "[java]".into(), ..Function::default() });
        Place { function, file, line: Some(line), bytecode: Some(bytecode) }
    };
    let (inlined, own) = (vec![place("Dot.\x1b[2Jmul", 1, 2), place("Dot.hot", 3, 17)], vec![place("Dot.hot", 2, 9)]);
    let versions = [
        (ObjectKind::Jit, Some(("C2", 31)), 70),
        (ObjectKind::Jit, Some(("C1", 12)), 20),
        (ObjectKind::Interpreter, None, 10),
    ];
    for (kind, version, weight) in versions {
        let (tier, compile_id) = version.map(|(tier, id): (&str, u64)| (tier.to_owned(), id)).unzip();
        let object =
            builder.object(CodeObject { kind, library: "[java]".into(), tier, compile_id, ..CodeObject::default() });
        let frame_kind = if version.is_some() { FrameKind::Exact } else { FrameKind::Position };
        for (address, places, part) in [(0x1000, &inlined, 4), (0x1006, &own, 1)] {
            let frame = builder.named_frame(Frame { object, address, kind: frame_kind, places: places.clone() });
            let stack = builder.stack([frame]);
            builder.sample(Sample::new(thread, 0, stack, weight * part));
        }
        let lines = vec![
            CodeLine { address: 0x1000, places: inlined.clone() },
            CodeLine { address: 0x1004, places: own.clone() },
        ];
        let (labels, data) = (vec![(0x1100, "Dot.done".into())], vec![(0x100e, 0x1012)]);
        builder.profile.code.extend(version.map(|_| Code {
            object,
            address: 0x1000,
            bytes: LOOP.into(),
            lines,
            labels,
            data,
        }));
    }
    builder.finish()
}

fn regions_of(profile: &Profile, margin: u64) -> Vec<Region> {
    Leaves::of(profile).regions(&mut CodeReader::new(profile.clone(), Vec::new()), margin)
}

#[test]
fn shows_each_version_of_generated_code_apart() {
    let (profile, mut out) = (profile(), Vec::new());
    let leaves = Leaves::of(&profile);
    let regions = regions_of(&profile, 32);
    let origins = crate::query::origin::origins(&profile).raw;
    let list = |region| {
        Shown::new(&profile, &leaves, &origins, Listing::new(&profile, region, Syntax::Intel, Extent::Around(10)))
    };
    let shown: Vec<_> = regions.iter().map(list).collect();
    let lines = ["float mul(float a, float b) { return a * b; }", "for (float one : all)", "\tsum += mul(one, one);"];
    let sources = [("src/Dot.java", Ok(Source { lines: lines.map(String::from).into(), verified: true }))].into();
    let page =
        Page { profile: &profile, total: profile.total(), sources, source_only: false, style: TextStyle::default() };
    page.regions(Some("Hottest region"), &shown, &mut out).unwrap();
    page.tables(&shown, &leaves.functions(&profile), &leaves.kinds(&profile), &mut out).unwrap();
    insta::assert_snapshot!(String::from_utf8(out).unwrap());
}

#[test]
fn a_gap_ends_a_region_and_its_neighbour_is_no_context() {
    let profile = profile();
    let regions = regions_of(&profile, 5);
    let listing = Listing::new(&profile, &regions[0], Syntax::Intel, Extent::Around(10));
    let lines: Vec<_> = listing.lines.iter().map(|line| (line.instruction.address, line.weight)).collect();
    assert_eq!(lines, [(0x1000, 280), (0x1004, 0)]);
}

#[test]
fn data_among_instructions_is_no_gap() {
    let mut profile = profile();
    let hottest = |profile: &Profile, margin| regions_of(profile, margin)[0].weight;
    assert_eq!(hottest(&profile, 4), 280);
    profile.code[0].data.push((0x1004, 0x1006));
    assert_eq!((hottest(&profile, 4), hottest(&profile, 3)), (350, 280));
}
