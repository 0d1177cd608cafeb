//! Read-only checks for problems on this machine that would keep a cluster from working.

use std::{fs, path::Path};

use anyhow::{Result, bail};

use super::state::StateDir;
use crate::{
    config::{EngineChoice, ProviderName, Target},
    engine::{EngineKind, Info},
    output::progress,
    tools::{PINS, PROXY_VARIABLES, Program, cache},
};

const GIB: u64 = 1 << 30;
const NEEDED_DISK: u64 = 10 * GIB;
/// The values that kind's documentation recommends.
const INOTIFY: [(&str, u64); 2] = [("max_user_instances", 512), ("max_user_watches", 524_288)];
/// The default cluster has run with under 210,000 inotify watches, so only a far lower limit gets a warning.
const FEW_WATCHES: u64 = 65_536;
/// Eight nodes have used up to 168 inotify instances. The rest of this is room for a desktop's own programs.
const INSTANCES_PER_NODE: u64 = 28;

const DELEGATE: &str = "start the command with `systemd-run --user --scope --property=Delegate=yes`. If that is not \
    enough, run `sudo systemctl edit user@.service`, add Delegate=yes under [Service], and log in again";

pub(crate) struct Finding {
    pub topic: &'static str,
    pub state: String,
    /// How to fix the problem. `None` if the check passed.
    pub fix: Option<String>,
}

/// Everything that `kind-e2e doctor` reports.
pub(crate) async fn examine(engine: EngineChoice) -> Vec<Finding> {
    let unusable = |why| (vec![problem("engine", "none is usable", format!("{why:#}"))], true);
    let (mut findings, shares_our_kernel) = of_engine(engine).await.unwrap_or_else(unusable);
    for program in
        [Program::kind(), Program::etcd(), Program::kubectl_for(&PINS.default_release()), Program::helm()]
    {
        findings.push(fine("programs", &program.whereabouts().await));
    }
    findings.extend(limits(shares_our_kernel));
    findings.push(leftovers());
    findings
}

/// The findings about the engine, and whether its containers run on this machine's kernel.
async fn of_engine(choice: EngineChoice) -> Result<(Vec<Finding>, bool)> {
    let kind = EngineKind::choose(choice).await?;
    if kind == EngineKind::Private {
        // Querying the private engine would start it. It runs as root here, so the host's cgroups apply.
        let has_cgroup_v2 = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
        let info = Info { has_cgroup_v2, ..Info::default() };
        return Ok((vec![fine("engine", "a private engine will be used"), cgroups(kind, &info)], true));
    }
    let engine = kind.open().await?;
    let (info, shares_our_kernel) = (engine.info().await?, engine.shares_our_kernel().await);
    let mode = if info.is_rootless { "rootless" } else { "rootful" };
    let state = format!("{kind} {} answers, {mode}", info.version);
    let mut findings = vec![fine("engine", &state), cgroups(kind, info)];
    if let Some(host) = engine.remote_host().await {
        let state = format!("it is on {host}, so the API server is reached by a tunnel through the engine");
        findings.push(fine("remote", &state));
    }
    if !shares_our_kernel {
        findings
            .push(fine("inotify", "not checked: the limits that count are those of the engine's machine"));
    }
    Ok((findings, shares_our_kernel))
}

/// Refuses an engine on which no node could boot.
pub(super) fn ensure_cgroups(kind: EngineKind, info: &Info) -> Result<()> {
    match cgroups(kind, info) {
        Finding { state, fix: Some(fix), .. } => bail!("{kind} cannot run a kind node: {state}; {fix}"),
        _ => Ok(()),
    }
}

fn cgroups(kind: EngineKind, info: &Info) -> Finding {
    let missing = info.missing_controllers.join(", ");
    match (info.has_cgroup_v2, info.is_rootless) {
        (false, true) => {
            let fix = format!("boot with systemd.unified_cgroup_hierarchy=1, or run {kind} as root");
            problem("cgroups", "it is rootless on cgroup v1", fix)
        }
        (false, false) => fine("cgroups", "v1; the runner lets kubelets from 1.35 on accept it"),
        (true, false) => fine("cgroups", "v2"),
        (true, true) if missing.is_empty() => fine("cgroups", "v2, with cpu, memory and pids delegated"),
        (true, true) => {
            let state = format!("these cgroup controllers are not delegated to it: {missing}");
            problem("cgroups", &state, DELEGATE.to_owned())
        }
    }
}

/// The limits that a new kind cluster may run into, each with its fix.
pub(super) fn warnings(shares_our_kernel: bool) -> Vec<String> {
    let findings = limits(shares_our_kernel).into_iter();
    findings.filter_map(|Finding { state, fix, .. }| Some(format!("{state}: {}", fix?))).collect()
}

/// How many kind clusters can run at once under this machine's inotify limit, up to `wanted` and at least one.
pub(crate) async fn clusters_that_fit(target: &Target, wanted: usize) -> usize {
    let nodes = target.kind_config.config["nodes"].as_array().map_or(1, Vec::len);
    let Some(limit) = inotify_limit("max_user_instances").filter(|_| target.provider == ProviderName::Kind)
    else {
        return wanted;
    };
    let fitting = fitting(limit, nodes);
    // An engine that cannot be used is reported when the cluster is made.
    if fitting >= wanted
        || !of_engine(target.engine).await.is_ok_and(|(_, shares_our_kernel)| shares_our_kernel)
    {
        return wanted;
    }
    progress::note(format_args!(
        "fs.inotify.max_user_instances is {limit}, which has room for {fitting} of the {wanted} clusters that e2e.toml asks for."
    ));
    fitting
}

fn fitting(instances: u64, nodes: usize) -> usize {
    (usize::try_from(instances / INSTANCES_PER_NODE).unwrap_or(usize::MAX) / nodes.max(1)).max(1)
}

fn inotify_limit(name: &str) -> Option<u64> {
    fs::read_to_string(format!("/proc/sys/fs/inotify/{name}")).ok()?.trim().parse().ok()
}

fn limits(shares_our_kernel: bool) -> Vec<Finding> {
    let inotify =
        INOTIFY.into_iter().filter_map(|(name, advised)| Some(inotify(name, inotify_limit(name)?, advised)));
    let inotify = inotify.filter(|_| shares_our_kernel);
    let disk = cache::root().ok().and_then(|root| Some(disk(&root, free_bytes(&root)?)));
    let proxies: Vec<_> =
        PROXY_VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?))).collect();
    inotify.chain(disk).chain([proxy(&proxies)]).collect()
}

fn fine(topic: &'static str, state: &str) -> Finding {
    Finding { topic, state: state.to_owned(), fix: None }
}

fn problem(topic: &'static str, state: &str, fix: String) -> Finding {
    Finding { topic, state: state.to_owned(), fix: Some(fix) }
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

/// Checks for a proxy on loopback. The finding omits the variable's value, which may hold a password.
fn proxy(variables: &[(&str, String)]) -> Finding {
    let is_loopback = |url: &str| {
        let address = url.rsplit(['@', '/']).find(|part| !part.is_empty()).unwrap_or_default();
        address.starts_with("127.")
            || address.starts_with("[::1]")
            || address.split(':').next() == Some("localhost")
    };
    let Some((name, _)) = variables.iter().find(|(_, url)| is_loopback(url)) else {
        return fine("proxy", "none points at loopback");
    };
    let fix = format!(
        "inside a kind node, loopback is the node itself, so pulls fail; unset {name}, or use an address that containers reach"
    );
    problem("proxy", &format!("{name} points at loopback"), fix)
}

fn leftovers() -> Finding {
    let states = StateDir::read_all().unwrap_or_default();
    let abandoned = states.iter().filter(|state| !state.record().kept && !state.is_in_use()).count();
    let kept = states.iter().filter(|state| state.record().kept).count();
    let state = format!("clusters from killed runs: {abandoned}; kept: {kept}");
    Finding { topic: "leftovers", state, fix: (abandoned > 0).then(|| "run `kind-e2e down`".to_owned()) }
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
    fn a_desktops_default_limit_has_room_for_one_cluster_of_four_nodes() {
        assert_eq!([fitting(128, 4), fitting(128, 1), fitting(512, 4), fitting(8, 4)], [1, 4, 4, 1]);
    }

    #[test]
    fn a_rootless_engine_needs_cgroup_v2_with_its_controllers() {
        let check = |has_cgroup_v2, is_rootless, missing: &[&'static str]| {
            let info =
                Info { has_cgroup_v2, is_rootless, missing_controllers: missing.to_vec(), ..Info::default() };
            ensure_cgroups(EngineKind::Podman, &info).map_err(|error| error.to_string())
        };
        assert_eq!([check(true, true, &[]), check(false, false, &[])], [Ok(()), Ok(())]);
        assert!(check(false, true, &[]).unwrap_err().contains("unified_cgroup_hierarchy"));
        assert!(check(true, true, &["cpu"]).unwrap_err().contains("not delegated to it: cpu; start"));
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
