//! Function names as Erlang and Elixir write them in a stack trace.

use emberprof_model::Language;

pub fn function(module: &str, function: &str, arity: u8) -> (String, Language) {
    match module.strip_prefix("Elixir.") {
        Some(module) => (elixir(module, function, arity), Language::Elixir),
        None => (format!("{}:{}/{arity}", erlang_atom(module), erlang_atom(function)), Language::Erlang),
    }
}

fn erlang_atom(text: &str) -> String {
    let is_bare = text.starts_with(char::is_lowercase) && text.chars().all(|c| c.is_alphanumeric() || "_@".contains(c));
    if is_bare { text.to_owned() } else { format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'")) }
}

fn elixir(module: &str, function: &str, arity: u8) -> String {
    // A macro takes its caller's environment as one more argument.
    let named = |name: &str, arity: u8| match name.strip_prefix("MACRO-") {
        Some(name) => format!("{module}.{name}/{}", arity.saturating_sub(1)),
        None => format!("{module}.{name}/{arity}"),
    };
    match parent_of(function) {
        Some((parent, parent_arity)) => format!("anonymous fn/{arity} in {}", named(parent, parent_arity)),
        None => named(function, arity),
    }
}

/// The compiler calls a closure or a comprehension in `map/2` something like `-map/2-fun-0-`.
fn parent_of(function: &str) -> Option<(&str, u8)> {
    let (parent, rest) = function.strip_prefix('-')?.strip_suffix('-')?.split_once('/')?;
    Some((parent, rest.split_once('-')?.0.parse().ok()?))
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_read_as_in_a_stack_trace() {
        for (module, function, arity, name) in [
            ("lists", "foldl", 3, "lists:foldl/3"),
            ("chain", "-main/0-fun-0-", 1, "chain:'-main/0-fun-0-'/1"),
            ("OTP-PUB-KEY", "it's", 0, "'OTP-PUB-KEY':'it\\'s'/0"),
            ("Elixir.Enum", "empty?", 1, "Enum.empty?/1"),
            ("Elixir.Mix.Task", "-run/2-fun-1-", 1, "anonymous fn/1 in Mix.Task.run/2"),
            ("Elixir.Enum", "-map/2-lists^map/1-0-", 2, "anonymous fn/2 in Enum.map/2"),
            ("Elixir.Kernel", "MACRO-defmodule", 3, "Kernel.defmodule/2"),
            ("Elixir.Kernel", "-", 2, "Kernel.-/2"),
        ] {
            assert_eq!(super::function(module, function, arity).0, name);
        }
    }
}
