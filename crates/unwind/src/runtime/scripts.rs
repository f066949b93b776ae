//! What the source files of scripting languages are called as libraries.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// A source file's short name, which serves as its functions' library so that each file's `main` stays its own.
///
/// An installed file goes by the path that imports it, and any other by its path from our working folder.
pub fn library_of(path: &str) -> &str {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| std::env::current_dir().unwrap_or_default());
    library_from(path, &FOLDER)
}

fn library_from<'a>(path: &'a str, folder: &Path) -> &'a str {
    let is_root = |parents: &str| {
        let (above, name) = parents.rsplit_once('/').unwrap_or(("", parents));
        let is_standard = name.starts_with("python3") && (above.ends_with("lib") || above.ends_with("lib64"));
        is_standard
            || holds_scripts(path, above, name)
            || ["site-packages", "dist-packages", "node_modules"].contains(&name)
    };
    let installed = path.rmatch_indices('/').find(|&(slash, _)| is_root(&path[..slash]));
    let relative = || Path::new(path).strip_prefix(folder).or(Path::new(path).strip_prefix(".")).ok()?.to_str();
    installed.map(|(slash, _)| &path[slash + 1..]).or_else(relative).unwrap_or(path)
}

/// Whether the folder `name` in `above` is where the packages of the language of the file at `path` are installed.
fn holds_scripts(path: &str, above: &str, name: &str) -> bool {
    let is_version_of =
        |language: &str| name.starts_with(|first: char| first.is_ascii_digit()) && above.ends_with(language);
    match path.rsplit_once('.').map(|(_, extension)| extension) {
        Some("rb") => is_version_of("ruby") || ["gems", "vendor_ruby"].contains(&name),
        Some("php") => name == "vendor" || name == "php" && above.ends_with("/share"),
        Some("pm") => {
            is_version_of("perl")
                || is_version_of("perl5")
                || name == "perl5"
                || name == "perl-base"
                || name.ends_with("_perl")
        }
        Some("lua") => is_version_of("/lua"),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_of_one_name_stay_apart() {
        for (path, short) in [
            ("/usr/lib/python3.11/json/decoder.py", "json/decoder.py"),
            ("/srv/venv/lib/python3.13/site-packages/a/b/utils.py", "a/b/utils.py"),
            ("/srv/app/node_modules/a/node_modules/@b/c/index.js", "@b/c/index.js"),
            ("/srv/app/users/views.py", "users/views.py"),
            ("/srv/app/python3/views.py", "python3/views.py"),
            ("/srv/apple/index.js", "/srv/apple/index.js"),
            ("/usr/lib/ruby/3.1.0/net/http.rb", "net/http.rb"),
            ("/var/lib/gems/3.1.0/gems/rack-3.0.8/lib/rack.rb", "rack-3.0.8/lib/rack.rb"),
            ("/srv/app/vendor/twig/twig/src/Lexer.php", "twig/twig/src/Lexer.php"),
            ("/srv/app/vendor/chart.js", "vendor/chart.js"),
            ("/usr/share/perl/5.36/Pod/Text.pm", "Pod/Text.pm"),
            ("/usr/share/lua/5.4/pl/utils.lua", "pl/utils.lua"),
            ("./main.py", "main.py"),
            ("<frozen os>", "<frozen os>"),
            ("node:internal/timers", "node:internal/timers"),
            ("", ""),
        ] {
            assert_eq!(library_from(path, Path::new("/srv/app")), short);
        }
    }
}
