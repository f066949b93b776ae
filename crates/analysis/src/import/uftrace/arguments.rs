//! Arguments and results. A record holds only their bytes, so the patterns that chose them are matched again.

use rustc_hash::FxHashMap;

use super::modules::Found;
use super::{Error, Info, file_name};
use emberprof_model::Value;
use emberprof_model::pattern::{Pattern, Syntax, is_plain, simple_name};
use emberprof_symbols::demangle;

/// A short regular expression can compile to megabytes.
pub const MAX_WILDCARDS: usize = 100;

/// How one value was recorded.
#[derive(Clone, Debug, PartialEq)]
struct Format {
    /// The register or stack slot. A later format for the same one takes the earlier one's place.
    source: String,
    kind: Kind,
    /// In bytes.
    size: usize,
    /// Whether the function was named in full, which a wildcard does not override.
    exact: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Kind {
    /// A number of unknown sign, shown in hexadecimal where it is large.
    Number,
    Signed,
    Unsigned,
    Hex,
    Pointer,
    Char,
    Float,
    Text,
    StdString,
    Enum(Vec<(i64, String)>),
    Struct(String),
}

/// The values that come with a function's entries, or with its exits.
#[derive(Clone, Debug, Default)]
pub struct Signature(Vec<Format>);

/// What was asked for, of arguments or of results.
#[derive(Default)]
struct Requests {
    /// Each pattern, with its comma-separated formats and module.
    explicit: Vec<(Pattern, String)>,
    /// The formats of the library functions that uftrace knows.
    well_known: FxHashMap<String, String>,
}

/// The patterns of `-A`, `-R` and `-a`.
pub struct Specs {
    arguments: Requests,
    results: Requests,
    automatic: bool,
    enums: Vec<String>,
}

impl Specs {
    pub fn new(info: &Info) -> Result<Self, Error> {
        let syntax = if info.get("pattern_type:") == Some("glob") { Syntax::Glob } else { Syntax::Regex };
        let entries = |key| {
            let entries = info.get(key).unwrap_or_default().split(';').filter(|entry| !entry.is_empty());
            entries.map(|entry| entry.split_once('@').unwrap_or((entry, "")))
        };
        let asked = entries("argspec:").chain(entries("retspec:"));
        if asked.filter(|(text, _)| !is_plain(text)).count() > MAX_WILDCARDS {
            return Err(Error::TooManyWildcards);
        }
        let pattern = |text: &str| {
            Pattern::new(&if text.starts_with("_Z") { plain_name(text) } else { text.to_owned() }, syntax).ok()
        };
        let requests = |explicit, well_known| Requests {
            explicit: entries(explicit).filter_map(|(text, list)| Some((pattern(text)?, list.to_owned()))).collect(),
            well_known: entries(well_known).map(|(name, list)| (plain_name(name), list.to_owned())).collect(),
        };
        Ok(Self {
            arguments: requests("argspec:", "argauto:"),
            results: requests("retspec:", "retauto:"),
            automatic: info.get("auto-args:") == Some("1"),
            enums: entries("enumauto:").map(|(definition, _)| definition.to_owned()).collect(),
        })
    }

    /// The signature of a function's exits, or else of its entries.
    pub fn signature(&self, found: &Found, of_exits: bool) -> Signature {
        let mut signature = Signature::default();
        let Some(symbol) = found.symbol else { return signature };
        let requests = if of_exits { &self.results } else { &self.arguments };
        let name = plain_name(&symbol.name);
        let described = found.description().and_then(|it| if of_exits { &it.result } else { &it.arguments }.as_ref());
        let inferred = described.or(requests.well_known.get(&name)).map_or("", String::as_str);
        let enums = || found.tables.enums.iter().chain(&self.enums);
        let mut add = |list: &str, exact| {
            let explicit = list.split(',').any(is_format);
            let list = match explicit {
                true => list,
                false if signature.0.is_empty() => inferred,
                false => return,
            };
            let wanted = list.split(',').filter(|item| is_format(item) && item.starts_with("retval") == of_exits);
            wanted.for_each(|item| signature.add(Format::parse(item, exact, enums())));
        };
        for (pattern, list) in &requests.explicit {
            let in_module = |module: &str| match module.eq_ignore_ascii_case("plt") {
                true => found.is_plt(),
                false => file_name(&found.module.path).starts_with(module),
            };
            let matches = pattern.matches(&name) || pattern.text() == symbol.name;
            if matches && list.split(',').filter(|item| !is_format(item)).all(in_module) {
                add(list, pattern.is_exact());
            }
        }
        if self.automatic {
            add("", false);
        }
        signature
    }
}

fn plain_name(symbol: &str) -> String {
    simple_name(&demangle(symbol).0).into_owned()
}

fn is_format(item: &str) -> bool {
    ["arg", "fparg", "retval"].iter().any(|start| item.starts_with(start))
}

impl Format {
    /// `arg1`, `arg2/x16`, `fparg1/80`, `retval/s`, `arg4/e:color`, `arg1/t16:pair%RDI+RSI` and the like.
    fn parse<'a>(item: &str, exact: bool, mut enums: impl Iterator<Item = &'a String>) -> Self {
        let (item, register) = item.split_once('%').map_or((item, None), |(item, register)| (item, Some(register)));
        let (position, format) = item.split_once('/').unwrap_or((item, ""));
        let (format, type_name) = format.split_once(':').unwrap_or((format, ""));
        let (letter, digits) = format.split_at(format.find(|c: char| c.is_ascii_digit()).unwrap_or(format.len()));
        let kind = match letter {
            _ if position.starts_with("fparg") => Kind::Float,
            "i" => Kind::Signed,
            "u" => Kind::Unsigned,
            "x" | "o" => Kind::Hex,
            "p" => Kind::Pointer,
            "c" => Kind::Char,
            "f" => Kind::Float,
            "s" => Kind::Text,
            "S" => Kind::StdString,
            "e" => Kind::Enum(enums.find_map(|definition| enumerators(definition, type_name)).unwrap_or_default()),
            "t" => Kind::Struct(type_name.to_owned()),
            _ => Kind::Number,
        };
        let size = match (&kind, digits.parse::<u16>().map(usize::from)) {
            (Kind::Struct(_), bytes) => bytes.unwrap_or(0),
            (_, Ok(bits)) => bits.div_ceil(8).clamp(1, 16),
            (Kind::Char, _) => 1,
            _ => 8,
        };
        Self { source: register.unwrap_or(position).to_ascii_lowercase(), kind, size, exact }
    }

    /// Takes one value off `bytes`. Each fills a multiple of four bytes.
    fn decode(&self, bytes: &mut &[u8], name_of: &impl Fn(u64) -> Option<String>) -> Option<Value> {
        let is_text = matches!(self.kind, Kind::Text | Kind::StdString);
        let size = if is_text { 2 + usize::from(u16::from_le_bytes(*bytes.first_chunk()?)) } else { self.size };
        let own = &bytes.split_off(..size.next_multiple_of(4))?[..size];
        let wide = own.iter().take(16).rev().fold(0u128, |wide, &byte| wide << 8 | u128::from(byte));
        let (unsigned, unused_bits) = (wide as u64, 64 - 8 * size.clamp(1, 8));
        let signed = (unsigned << unused_bits) as i64 >> unused_bits;
        let text = || String::from_utf8_lossy(&own[2..]).into_owned();
        Some(match &self.kind {
            Kind::Number if size == 8 && (0xffff_0001..=0xffff_ffff).contains(&unsigned) => {
                Value::Signed((unsigned as i32).into())
            }
            Kind::Number if signed.unsigned_abs() > 100_000 => Value::Hex(unsigned),
            Kind::Number | Kind::Signed => Value::Signed(signed),
            Kind::Unsigned => Value::Unsigned(unsigned),
            Kind::Hex => Value::Hex(unsigned),
            Kind::Pointer => {
                name_of(unsigned).map_or(Value::Pointer(unsigned), |name| Value::Named(signed, format!("&{name}")))
            }
            Kind::Char => Value::Char(unsigned as u8),
            Kind::Float if size == 4 => Value::Float(f32::from_bits(unsigned as u32).into()),
            Kind::Float if size == 10 => Value::Float(extended_float(unsigned, (wide >> 64) as u16)),
            Kind::Float => Value::Float(f64::from_bits(unsigned)),
            Kind::Text => Value::Text(text()),
            Kind::StdString => Value::Word(format!("\"{}\"s", text())),
            Kind::Enum(enumerators) => Value::of_enum(enumerators, (unsigned as i32).into()),
            Kind::Struct(name) => Value::Word(format!("{name}{{{}}}", if size == 0 { "" } else { "..." })),
        })
    }
}

impl Signature {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn add(&mut self, format: Format) {
        match self.0.iter_mut().find(|earlier| earlier.source == format.source) {
            Some(earlier) if format.exact || !earlier.exact => *earlier = format,
            Some(_) => {}
            None => self.0.push(format),
        }
    }

    /// The values at the start of `bytes`, and how many bytes they take. `name_of` names what a pointer points to.
    pub fn decode(&self, bytes: &[u8], name_of: impl Fn(u64) -> Option<String>) -> Option<(Vec<Value>, usize)> {
        let mut rest = bytes;
        let values: Vec<_> = self.0.iter().map(|format| format.decode(&mut rest, &name_of)).collect::<Option<_>>()?;
        (!values.is_empty()).then(|| (values, (bytes.len() - rest.len()).next_multiple_of(8)))
    }
}

/// An x87 number, to the precision of an `f64`.
fn extended_float(mantissa: u64, sign_and_exponent: u16) -> f64 {
    let size = mantissa as f64 / 2f64.powi(63) * 2f64.powi(i32::from(sign_and_exponent & 0x7fff) - 16383);
    if sign_and_exponent >> 15 == 1 { -size } else { size }
}

/// The members of `enum NAME {A, B = 0x10}`, if that is the one called `name`.
fn enumerators(definition: &str, name: &str) -> Option<Vec<(i64, String)>> {
    let members = definition.trim().strip_prefix("enum ")?.strip_prefix(name)?.trim_start().strip_prefix('{')?;
    let number = |text: &str| match text.strip_prefix("0x") {
        Some(digits) => i64::from_str_radix(digits, 16).ok(),
        None => i64::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    };
    let mut next = 0;
    let members = members.split([',', '}']).map(str::trim).filter(|member| !member.is_empty()).map(|member| {
        let (name, value) = member.split_once('=').unwrap_or((member, ""));
        let value = number(value.trim()).unwrap_or(next);
        next = value.wrapping_add(1);
        (value, name.trim().to_owned())
    });
    Some(members.collect())
}
