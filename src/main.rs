//! The `kind-e2e` command.

fn main() -> std::process::ExitCode {
    kind_e2e::command(kind_e2e::suites::all())
}
