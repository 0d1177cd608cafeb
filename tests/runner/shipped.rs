//! The shipped platform suites, as far as they run without a kubelet.

use crate::sandbox::{REPOSITORY, Sandbox};

crate::trials![
    on_the_newest_server_only_cases_for_older_ones_skip_by_version,
    the_local_volume_gate_is_confirmed_and_ends_where_it_says,
    the_list_of_cases_in_the_docs_is_current,
];

pub const PLATFORM_SUITES: &str = "node_status:: scheduling:: taint_eviction:: volumes::";
pub const FOR_OLDER_VERSIONS: [&str; 3] = [
    "node_status::out_of_disk_is_reported",
    "node_status::status_carries_the_heartbeat",
    "volumes::attachment_v1beta1",
];

fn on_the_newest_server_only_cases_for_older_ones_skip_by_version() {
    let ran = Sandbox::new().run_shipped(&format!("run --provider bare --include-ignored {PLATFORM_SUITES}"));
    assert_eq!(ran.exits(0).skipped(0, "needs Kubernetes"), FOR_OLDER_VERSIONS);
    let mut others = ran.skipped(0, "");
    others.retain(|name| !ran.skipped(0, "needs a kubelet").contains(name));
    assert_eq!(others, ["volumes::attachment_v1beta1"]);
}

fn the_local_volume_gate_is_confirmed_and_ends_where_it_says() {
    let (sandbox, case) = (Sandbox::new(), "scheduling::local_volume_follows_hostname_label");
    sandbox.run_shipped(&format!("run --provider bare --k8s 1.30.3 {case}")).exits(0).case(
        case,
        "skipped",
        &["#125336"],
    );
    let audit = sandbox.run_shipped("run --provider bare --k8s 1.30.3,1.31.4 --audit-gates local_volume");
    assert_eq!(audit.exits(0).row(case), ["gate_confirmed", "passed"]);
    assert_eq!(audit.row("scheduling::local_volume_with_labels_equal_to_names"), ["passed", "passed"]);
}

fn the_list_of_cases_in_the_docs_is_current() {
    let ran = Sandbox::new().run_shipped(&format!("run --describe --config '{REPOSITORY}/e2e.toml'"));
    let page = std::fs::read_to_string(format!("{REPOSITORY}/docs/cases.md")).unwrap();
    assert!(ran.exits(0).text == page, "docs/cases.md is out of date; run `make docs`");
    assert!(!page.contains("` |  |"), "a shipped case has no `about`");
}
