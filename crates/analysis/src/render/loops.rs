//! What is said of a loop.

use crate::query::regions::Verdict;
use emberprof_symbols::disassemble::Width;
use emberprof_symbols::operations::Work;

pub fn width(width: Width) -> &'static str {
    match width {
        Width::Scalar => "scalar",
        Width::Vector128 => "128-bit",
        Width::Vector256 => "256-bit",
        Width::Vector512 => "512-bit",
        Width::Scalable => "SVE",
    }
}

/// A verdict as it follows "the loop is".
pub fn verdict(verdict: Verdict) -> String {
    match verdict {
        Verdict::Scalar => "not vectorised".to_owned(),
        Verdict::Vectorised(bits) => format!("vectorised, {}", width(bits)),
        Verdict::Partly { width: bits, vector, serial } => {
            let serial = match serial {
                Work::LeaveLanes => "its lanes taken apart in each round".to_owned(),
                Work::None => "scalar code beside it".to_owned(),
                work => format!("a serial {}", noun(work)),
            };
            format!("partly vectorised: {} {} with {serial}", width(bits), noun(vector))
        }
    }
}

/// A verdict in a cell of a table.
pub fn brief(verdict: Verdict) -> String {
    match verdict {
        Verdict::Scalar => "scalar".to_owned(),
        Verdict::Vectorised(bits) => width(bits).to_owned(),
        Verdict::Partly { width: bits, .. } => format!("partly {}", width(bits)),
    }
}

fn noun(work: Work) -> &'static str {
    match work {
        Work::Add => "sum",
        Work::Multiply => "multiply",
        Work::Divide => "division",
        Work::OtherArithmetic | Work::LeaveLanes | Work::None => "operation",
    }
}
