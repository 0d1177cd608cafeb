//! What `make e2e` runs: the shipped suites and the example operator's own.

#[path = "../examples/etcd-operator/e2e/mod.rs"]
mod etcd;

fn main() -> std::process::ExitCode {
    kind_e2e::main(kind_e2e::suites::all().into_iter().chain([etcd::suite()]))
}
