//! GHC's symbols: `[package_]Module_name_suffix`, each part z-encoded.

/// What the LLVM back end adds to the symbol of each definition.
pub const LLVM_SUFFIX: &str = "$def";
const SUFFIXES: [&str; 6] = ["_con_info", "_info", "_closure", "_slow", "_entry", "_bytes"];

/// The module and the function of a symbol. A worker or a specialised copy gets its function's name.
pub fn split(symbol: &str) -> Option<(String, String)> {
    let symbol = symbol.strip_suffix(LLVM_SUFFIX).unwrap_or(symbol);
    let stem = SUFFIXES.iter().find_map(|suffix| symbol.strip_suffix(suffix))?;
    let ([_, module, name] | [module, name]) = stem.split('_').collect::<Vec<_>>()[..] else { return None };
    if !module.starts_with(|first: char| first.is_ascii_uppercase()) {
        return None;
    }
    let name = decode(name)?;
    let mut bare = name.as_str();
    while let Some(rest) =
        ["$w", "$s", "$W"].iter().find_map(|mark| bare.strip_prefix(mark)).filter(|rest| !rest.is_empty())
    {
        bare = rest;
    }
    Some((decode(module)?, bare.to_owned()))
}

fn decode(encoded: &str) -> Option<String> {
    const LOWER: (&str, &str) = ("abcdeghilmnpqrstuvz", "&|^$=>#.<-!+'\\/*_%z");
    const UPPER: (&str, &str) = ("ZLRMNC", "Z()[]:");
    let (mut decoded, mut rest) = (String::new(), encoded);
    while let Some(at) = rest.find(['z', 'Z']) {
        decoded.push_str(&rest[..at]);
        let (lower, escape) = (rest[at..].starts_with('z'), &rest[at + 1..]);
        let length = if !escape.starts_with(|first: char| first.is_ascii_digit()) {
            let (codes, meanings) = if lower { LOWER } else { UPPER };
            decoded.push(meanings.chars().nth(codes.find(escape.chars().next()?)?)?);
            0
        } else if lower {
            let length = escape.find('U')?;
            decoded.push(char::from_u32(u32::from_str_radix(&escape[..length], 16).ok()?)?);
            length
        } else {
            let length = escape.find(['T', 'H'])?;
            let commas = ",".repeat(usize::from(escape[..length].parse::<u8>().ok()?.saturating_sub(1)));
            let hash = if escape[length..].starts_with('H') { "#" } else { "" };
            decoded.push_str(&format!("({hash}{commas}{hash})"));
            length
        };
        rest = &escape[length + 1..];
    }
    Some(decoded + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_symbols() {
        for (symbol, name) in [
            ("Main_zdwouter_info", Some("Main outer")),
            ("base_GHCziShow_showListzuzu_info", Some("GHC.Show showList__")),
            ("base_GHCziBase_zpzp_info", Some("GHC.Base ++")),
            ("Main_main_info$def", Some("Main main")),
            ("base_GHCziBase_zd_info", Some("GHC.Base $")),
            ("ghczmprim_GHCziTuple_Z3T_con_info", Some("GHC.Tuple (,,)")),
            ("Main_Z2H_closure", Some("Main (#,#)")),
            ("Main_z3bbUzq_info", Some("Main λ'")),
            ("Main_zdfShowT_info", Some("Main $fShowT")),
            ("stg_upd_frame_info", None),
            ("Main_brokenz_info", None),
            ("evacuate", None),
        ] {
            assert_eq!(split(symbol).map(|(module, name)| format!("{module} {name}")).as_deref(), name);
        }
    }
}
