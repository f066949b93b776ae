//! Profiles in JSON, which are told apart by the members of their outermost object.

mod cursor;
mod ghc;
mod slices;
mod speedscope;
mod trace_events;
mod v8;

use self::cursor::{Cursor, Object};
use super::bounded::{BoundedBuilder, Fault, Input};
use super::{Cause, unread};
use emberprof_model::{Profile, text};

type Reader = fn(&Object, &Input, &mut BoundedBuilder) -> Result<(), Fault>;

/// A member that tells a format, what a file of it is called, who makes it, and its reader.
const FORMATS: [(&str, &str, &str, Reader); 6] = [
    ("traceEvents", trace_events::FORMAT, trace_events::PRODUCER, trace_events::read_object),
    ("nodes", "a V8 CPU profile", "V8", v8::read_cpu_profile),
    ("head", "a V8 heap profile", "V8", v8::read_heap_profile),
    ("profiles", "a speedscope file", "speedscope", speedscope::read),
    ("shared", "a speedscope file", "speedscope", speedscope::read),
    ("tick_interval", "a GHC profile", "GHC", ghc::read),
];

/// Folded stacks can start with a bracket too, as `{main}` and `[unknown]` do.
pub fn recognises(start: &str) -> bool {
    let mut marks = start.chars().filter(|it| !it.is_whitespace());
    matches!((marks.next(), marks.next()), (Some('{'), Some('"' | '}')) | (Some('['), Some('{' | ']')))
}

pub fn read(input: &Input) -> Result<Profile, Cause> {
    let text = text::decode(input.bytes);
    let mut cursor = Cursor::new(&text);
    if cursor.peek() == Ok(b'[') {
        let mut builder = BoundedBuilder::new(trace_events::PRODUCER, input);
        return match trace_events::read_array(cursor, input, &mut builder) {
            Ok(true) => Ok(builder.finish()),
            Ok(false) => Err(Cause::UnknownJson),
            Err(fault) => Err(Cause::Foreign(trace_events::FORMAT, fault)),
        };
    }
    let object = Object::read(&mut cursor).map_err(|fault| Cause::Foreign("JSON", fault))?;
    let known = FORMATS.into_iter().find(|(member, ..)| object.has(member));
    // A trace may carry anything beside its events, and a heap snapshot has `nodes`.
    if let Some(format) = unread::identify_json(|member| object.has(member)).filter(|_| !object.has("traceEvents")) {
        return Err(format.into());
    }
    let Some((_, format, producer, read)) = known else {
        return Err(if object.is_cut { Cause::Foreign("JSON", Fault::Cut) } else { Cause::UnknownJson });
    };
    let mut builder = BoundedBuilder::new(producer, input);
    let is_empty = |builder: &BoundedBuilder| builder.inner.profile.samples.is_empty();
    match read(&object, input, &mut builder) {
        Ok(()) if object.is_cut && is_empty(&builder) => return Err(Cause::Foreign(format, Fault::Cut)),
        Ok(()) if object.is_cut => builder.warn(super::CUT_SHORT),
        Ok(()) if cursor.peek().is_ok() => {
            builder.warn("it goes on after the end of its profile, which is all that is shown")
        }
        outcome => outcome.map_err(|fault| Cause::Foreign(format, fault))?,
    }
    Ok(builder.finish())
}

/// A whole number of nanoseconds, from so many units of `scale` nanoseconds each.
fn scaled(amount: f64, scale: u64) -> i64 {
    // Microseconds since 1970 are exact as they are, and would not be once multiplied.
    (amount.trunc() as i64).saturating_mul(scale as i64).saturating_add((amount.fract() * scale as f64).round() as i64)
}
