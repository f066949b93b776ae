//! The `emberprof` command.

fn main() -> std::process::ExitCode {
    emberprof::main()
}
