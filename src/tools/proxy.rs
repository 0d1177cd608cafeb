//! Handles HTTP_PROXY, HTTPS_PROXY and NO_PROXY, in upper and lower case.

use std::net::IpAddr;

pub(crate) const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];

/// Whether the host of a URL is this machine itself.
pub(crate) fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

/// Drops empty entries from this process's NO_PROXY. kube refuses them, and reads the variable itself.
///
/// Call it first in `main`, before any thread starts.
pub(crate) fn tidy_no_proxy() {
    for name in ["NO_PROXY", "no_proxy"] {
        let Ok(list) = std::env::var(name) else { continue };
        let tidy = without_empty_entries(&list);
        if tidy != list {
            // SAFETY: the runner has no other thread yet, so nothing of its own reads the environment.
            unsafe { std::env::set_var(name, tidy) };
        }
    }
}

/// NO_PROXY for child processes: the user's list, loopback, and the addresses of a bare cluster's pods and Services.
pub(super) fn no_proxy_for_children() -> String {
    let lists = ["NO_PROXY", "no_proxy"].into_iter().filter_map(|name| std::env::var(name).ok());
    let users = lists.into_iter().find(|list| !list.is_empty()).unwrap_or_default();
    without_empty_entries(&format!("127.0.0.1,localhost,239.0.0.0/8,{users}"))
}

fn without_empty_entries(list: &str) -> String {
    list.split(',').filter(|entry| !entry.trim().is_empty()).collect::<Vec<_>>().join(",")
}
