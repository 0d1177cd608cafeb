//! What on this machine keeps a cluster from working. Nothing here changes anything.

use std::{fs, path::Path};

use super::{kind::Engine, slot::Slot};
use crate::{
    config::EngineChoice,
    tools::{PINS, Program, cache},
};

const GIB: u64 = 1 << 30;
const NEEDED_DISK: u64 = 10 * GIB;
/// The values that kind's documentation recommends.
const INOTIFY: [(&str, u64); 2] = [("max_user_instances", 512), ("max_user_watches", 524_288)];
/// The default four nodes have run with under 210,000 watches, so only far less is worth a warning.
const FEW_WATCHES: u64 = 65_536;

pub(crate) struct Finding {
    pub topic: &'static str,
    pub state: String,
    /// Present if something is wrong.
    pub fix: Option<String>,
}

/// Everything that `kind-e2e doctor` reports.
pub(crate) async fn examine(engine: EngineChoice) -> Vec<Finding> {
    let mut findings = vec![match Engine::choose(engine).await {
        Ok(Engine::Docker) => fine("engine", "Docker answers"),
        Ok(Engine::Private) => fine("engine", "a private engine will be used"),
        Err(why) => {
            Finding { topic: "engine", state: "none is usable".to_owned(), fix: Some(format!("{why:#}")) }
        }
    }];
    for program in
        [Program::kind(), Program::etcd(), Program::kubectl_for(&PINS.default_release()), Program::helm()]
    {
        findings.push(fine("programs", &program.whereabouts().await));
    }
    findings.extend(limits());
    findings.push(leftovers());
    findings
}

/// The limits that a kind cluster can run into.
pub(super) fn limits() -> Vec<Finding> {
    let read =
        |name: &str| fs::read_to_string(format!("/proc/sys/fs/inotify/{name}")).ok()?.trim().parse().ok();
    let inotify = INOTIFY.into_iter().filter_map(|(name, advised)| Some(inotify(name, read(name)?, advised)));
    let disk = cache::root().ok().and_then(|root| Some(disk(&root, free_bytes(&root)?)));
    let variables = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
    let proxies: Vec<_> =
        variables.into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?))).collect();
    inotify.chain(disk).chain([proxy(&proxies)]).collect()
}

fn fine(topic: &'static str, state: &str) -> Finding {
    Finding { topic, state: state.to_owned(), fix: None }
}

fn inotify(name: &str, limit: u64, advised: u64) -> Finding {
    let fix = (limit < advised.min(FEW_WATCHES))
        .then(|| format!("kubelets may fail to start; run `sudo sysctl fs.inotify.{name}={advised}`"));
    Finding { topic: "inotify", state: format!("{name} is {limit}"), fix }
}

fn disk(cache: &Path, free: u64) -> Finding {
    let fix = (free < NEEDED_DISK)
        .then(|| "free 10 GiB, or set E2E_CACHE_DIR to a folder on another disk".to_owned());
    Finding { topic: "disk", state: format!("{} GiB are free for {}", free / GIB, cache.display()), fix }
}

fn free_bytes(folder: &Path) -> Option<u64> {
    let usage = folder.ancestors().find_map(|existing| nix::sys::statvfs::statvfs(existing).ok())?;
    #[allow(clippy::useless_conversion, reason = "these are narrower on some systems")]
    Some(u64::from(usage.blocks_available()) * u64::from(usage.fragment_size()))
}

/// It names variables and never shows their values, which may hold a password.
fn proxy(variables: &[(&str, String)]) -> Finding {
    let is_loopback = |url: &str| {
        let address = url.rsplit(['@', '/']).find(|part| !part.is_empty()).unwrap_or_default();
        address.starts_with("127.")
            || address.starts_with("[::1]")
            || address.split(':').next() == Some("localhost")
    };
    match variables.iter().find(|(_, url)| is_loopback(url)) {
        Some((name, _)) => Finding {
            topic: "proxy",
            state: format!("{name} points at loopback"),
            fix: Some(format!(
                "inside a kind node that is the node itself, so pulls fail; unset {name}, or use an address that containers reach"
            )),
        },
        None => fine("proxy", "none points at loopback"),
    }
}

fn leftovers() -> Finding {
    let slots = Slot::read_all().unwrap_or_default();
    let abandoned = slots.iter().filter(|slot| !slot.record.kept && !slot.is_in_use()).count();
    let kept = slots.iter().filter(|slot| slot.record.kept).count();
    let fix = (abandoned > 0).then(|| "run `kind-e2e down`".to_owned());
    Finding {
        topic: "leftovers",
        state: format!("clusters from killed runs: {abandoned}; kept: {kept}"),
        fix,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn low_limits_come_with_their_fix() {
        assert!(
            inotify("max_user_instances", 128, 512)
                .fix
                .unwrap()
                .contains("fs.inotify.max_user_instances=512")
        );
        assert!(inotify("max_user_instances", 512, 512).fix.is_none());
        assert!(inotify("max_user_watches", 8192, 524_288).fix.is_some());
        assert!(disk(Path::new("/cache"), 9 * GIB).fix.unwrap().contains("E2E_CACHE_DIR"));
        assert!(disk(Path::new("/cache"), 10 * GIB).fix.is_none());
    }

    #[test]
    fn only_a_proxy_on_loopback_is_a_problem() {
        let is_problem = |url: &str| proxy(&[("HTTPS_PROXY", url.to_owned())]).fix.is_some();
        assert!(
            ["http://127.0.0.1:3128/", "localhost:80", "http://me:pw@[::1]:1"].into_iter().all(is_problem)
        );
        assert!(
            !["http://proxy.example.com:3128", "http://localhost.example.com", ""]
                .into_iter()
                .any(is_problem)
        );
    }
}
