//! What aarch64 instructions do. Their text is regular enough to tell.

use super::{Flow, Operation, Registers, Work, work_by_start};
use crate::disassemble::Width;

const WORK: [(Work, &str); 5] = [
    (Work::LeaveLanes, "fadda faddv addv saddv uaddv saddlv uaddlv"),
    (Work::Add, "add sub fadd fsub fabd sadd uadd ssub usub sqadd uqadd sqsub uqsub sabd uabd saba uaba sada uada"),
    (
        Work::Multiply,
        "mul madd msub mla mls mad fmul fnmul fmad fmsub fnmadd fnmsub fmla fmls smul umul sml uml sdot udot",
    ),
    (Work::Divide, "sdiv udiv fdiv fsqrt frecp frsqrt"),
    (
        Work::OtherArithmetic,
        "fmin fmax smin smax umin umax abs and orr eor shl ushr sshr cmeq cmg cmh cml fcme fcmg aes",
    ),
];

pub fn operation(text: &str, vector: Option<Width>, target: Option<u64>) -> Operation {
    let (mnemonic, operands) = text.split_once(' ').unwrap_or((text, ""));
    let flow = match (mnemonic, target) {
        ("b", Some(target)) => Flow::Jump(target),
        (_, Some(target)) => Flow::Branch(target),
        _ if mnemonic == "bl" || mnemonic.starts_with("blr") => Flow::Call,
        _ if mnemonic.starts_with("br") || mnemonic.starts_with("ret") || mnemonic == "udf" => Flow::Leave,
        _ => Flow::Next,
    };
    // A lane's number is in brackets too, but follows its register without a space.
    let (values, address) = operands.split_once(" [").unwrap_or((operands, ""));
    let first = values.split(',').next().unwrap_or_default().trim();
    let takes_lane = registers(first) != 0 && values.contains(", v");
    let work = match work_by_start(mnemonic, &WORK) {
        _ if takes_lane => Work::LeaveLanes,
        // These count in vector lengths.
        _ if matches!(mnemonic, "addvl" | "addpl") => Work::None,
        work => work,
    };
    let is_load = mnemonic.starts_with("ld");
    let only_reads = flow != Flow::Next || ["st", "cm", "ccm", "tst"].iter().any(|it| mnemonic.starts_with(it));
    let steps = address.contains("]!") || address.contains("], ");
    let stepped = if steps { registers(address.split(',').next().unwrap_or_default()) } else { 0 };
    Operation {
        flow,
        work,
        vector,
        is_float: mnemonic.starts_with('f'),
        addresses_by: if address.starts_with("sp") || address.starts_with("x29") { 0 } else { registers(address) },
        computes: stepped | if is_load || only_reads { 0 } else { registers(first) },
        loads: if is_load { registers(values) } else { 0 },
    }
}

/// The general registers among some operands.
fn registers(operands: &str) -> Registers {
    let words = operands.split([' ', ',', '[', ']', '!']);
    let numbers = words.filter_map(|word| word.strip_prefix(['x', 'w'])?.parse().ok());
    numbers.fold(0, |all, number| all | Registers::checked_shl(1, number).unwrap_or(0))
}
