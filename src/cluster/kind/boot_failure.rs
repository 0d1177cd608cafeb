//! Finding out from the nodes' logs why a cluster did not start. kind reports only that kubeadm gave up.

use std::time::Duration;

use anyhow::{Error, Result};
use itertools::Itertools;

use super::Nodes;
use crate::{deadline, output::shorten};

const DAEMONS: &str =
    "journalctl --no-pager --lines 3000 --output with-unit --unit kubelet --unit containerd";
/// The control plane's static pods, each before those that need it, so the first that fails is the cause.
const CONTROL_PLANE: [&str; 4] = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
/// Prints the log of the latest container of the static pod that `$0` names.
const LATEST_LOG: &str =
    r#"tail -n 2000 "$(ls -t /var/log/containers/"$0"-*_kube-system_"$0"-*.log | head -n 1)""#;
const FIRST_LOOK: Duration = Duration::from_secs(30);
const BETWEEN_LOOKS: Duration = Duration::from_secs(10);
/// How long a kubelet may crash-loop. systemd restarts it every second, so seconds are compared with exits.
const HOPELESS_AFTER: Duration = Duration::from_secs(20);

/// Phrases that identify the cause of a failed start, each with the fix to suggest.
const FIXES: [(&[&str], &str); 9] = [
    (
        &[
            "inotify_",
            "inotify:",
            "inotify watch",
            "inotify instance",
            "too many open files",
            "failed to allocate manager object",
        ],
        "on the engine's machine, run `sudo sysctl fs.inotify.max_user_instances=512 fs.inotify.max_user_watches=524288`",
    ),
    (&["no space left on device"], "free space on the engine's disk"),
    (
        &["could not find a log line that matches"],
        "raise --timeout-scale if this machine is busy: a node has not finished booting",
    ),
    (
        &["to not run on a host using cgroup v1"],
        "boot the engine's machine with cgroup v2, or pick Kubernetes 1.34 or older with --k8s",
    ),
    (
        &["missing controllers", "needs to be delegated", "delegate=yes"],
        "give the engine every cgroup controller. `kind-e2e doctor` says which it lacks and how to add them",
    ),
    (
        &[
            "failed to validate kubelet configuration",
            "failed to parse kubelet flag",
            "validate service connection",
        ],
        "check the kubeadmConfigPatches of the kind configuration, and that containerd runs on the node",
    ),
    (
        &["unknown flag", "flag provided but not defined", "unrecognized feature gate"],
        "check that this version of Kubernetes has the extraArgs and featureGates of the kind configuration",
    ),
    (
        &["failed to pull image"],
        "check that the engine reaches the registry, or name a node image that it has in a kind configuration",
    ),
    (
        &["port is already allocated", "address already in use"],
        "free that port, or change it in the kind configuration",
    ),
];

pub(super) struct BootFailure {
    pub error: Error,
    /// A node's own log shows a cause with a known fix, so another attempt would fail too.
    pub is_certain: bool,
}

/// A daemon's last fatal line, and how many times it has exited since it last ran well.
#[derive(Debug, PartialEq)]
struct Fatal {
    daemon: &'static str,
    line: String,
    exits: u64,
}

impl Nodes {
    /// Returns only if a kubelet is crash-looping, so that the start fails before kubeadm's four-minute wait.
    pub(super) async fn kubelet_crash_loop(&self) -> Error {
        tokio::time::sleep_until(deadline::after(FIRST_LOOK)).await;
        loop {
            for node in self.names().await.unwrap_or_default() {
                let journal = self.exec(&node, &["sh", "-c", DAEMONS]).await.unwrap_or_default();
                let exits = last_fatal(&journal, "kubelet").map_or(0, |fatal| fatal.exits);
                if exits >= deadline::seconds(HOPELESS_AFTER) {
                    return anyhow::anyhow!("the kubelet has exited {exits} times in a row");
                }
            }
            tokio::time::sleep_until(deadline::after(BETWEEN_LOOKS)).await;
        }
    }

    /// The error to show for a failed start: the cause, its fix if one is known, and then `symptom`.
    pub(super) async fn explain_failure(&self, symptom: &Error) -> BootFailure {
        let said =
            format!("{}{}", without_stack_trace(&crate::output::explain(symptom)), deadline::advice(symptom));
        let cause = self.cause().await.ok().flatten();
        let fix = fix_for(cause.as_ref().unwrap_or(&said)).map(|fix| format!("To fix it, {fix}."));
        let is_certain = cause.is_some() && fix.is_some();
        let lines = match cause {
            Some(cause) => [Some(cause), fix, Some(said)],
            None => [Some(said), fix, None],
        };
        let error = anyhow::anyhow!("the cluster did not start: {}", lines.iter().flatten().join("\n"));
        BootFailure { error, is_certain }
    }

    async fn cause(&self) -> Result<Option<String>> {
        for node in self.names().await? {
            if !self.engine.is_running(&node).await? {
                let console = self.engine.console(&node).await?;
                let Some(last) = last_words(&console) else { continue };
                return Ok(Some(format!("the node {node} has stopped: {last}")));
            }
            let journal = self.exec(&node, &["sh", "-c", DAEMONS]).await.unwrap_or_default();
            // A kubelet cannot run without containerd, so containerd's failure is the deeper cause.
            if let Some(Fatal { daemon, line, .. }) =
                ["containerd", "kubelet"].into_iter().find_map(|daemon| last_fatal(&journal, daemon))
            {
                return Ok(Some(format!("{daemon} on {node} has exited: {line}")));
            }
            for pod in CONTROL_PLANE {
                let log = self.exec(&node, &["sh", "-c", LATEST_LOG, pod]).await.unwrap_or_default();
                if let Some(line) = reason_for_exit(&log) {
                    return Ok(Some(format!("{pod} on {node} has exited: {line}")));
                }
            }
        }
        Ok(None)
    }
}

/// Finds a daemon's last exit in the journal. `None` if it never exited, or has recovered since.
fn last_fatal(journal: &str, daemon: &'static str) -> Option<Fatal> {
    let (own_prefix, exit) =
        (format!(" {daemon}.service["), format!("{daemon}.service: Main process exited"));
    let (mut fatal, mut last_line, mut last_error, mut has_recovered) = (None::<Fatal>, "", None, false);
    for line in journal.lines() {
        let message = line.split_once("]: ").map_or(line, |(_, message)| message);
        if message.starts_with(&exit) {
            let exits = fatal.map_or(0, |fatal| fatal.exits) + 1;
            let line = shorten(without_klog_header(last_error.take().unwrap_or(last_line)), 600);
            (fatal, has_recovered) = (Some(Fatal { daemon, line, exits }), false);
        } else if line.contains(&own_prefix) {
            last_line = message;
            if is_error(message) {
                last_error = Some(message);
            }
            has_recovered |= ["Starting kubelet main sync loop", "containerd successfully booted"]
                .iter()
                .any(|words| message.contains(words));
        }
    }
    // A crash-looping kubelet can log a successful start and then exit, so that alone is not a recovery.
    fatal.filter(|fatal| !has_recovered || (fatal.exits > 2 && last_error.is_some_and(is_fatal)))
}

/// The line with which a control-plane program gave up, from its container's log. Its usage text may follow.
fn reason_for_exit(log: &str) -> Option<String> {
    // containerd puts a time, a stream and a tag before each line.
    let mut messages = log.lines().filter_map(|line| line.splitn(4, ' ').nth(3));
    let last = messages.rfind(|message| {
        ["Error: ", "panic: ", "flag provided but not defined", "invalid value "]
            .iter()
            .any(|start| message.starts_with(start))
            || [r#""command failed""#, r#""level":"fatal""#].iter().any(|words| message.contains(words))
            || (message.starts_with('F') && is_error(message))
    });
    last.map(|message| shorten(without_klog_header(message), 600))
}

fn is_error(message: &str) -> bool {
    let is_klog = message.starts_with(['E', 'F']) && message[1..].starts_with(|c: char| c.is_ascii_digit());
    is_klog || is_fatal(message)
}

fn is_fatal(message: &str) -> bool {
    ["Error: ", "panic: ", "containerd: "].iter().any(|start| message.starts_with(start))
        || ["level=fatal", "command failed", "Failed to start"].iter().any(|words| message.contains(words))
}

fn without_klog_header(message: &str) -> &str {
    message.split_once("] ").filter(|(header, _)| header.contains(".go:")).map_or(message, |(_, rest)| rest)
}

/// The last two lines of a node's console, without the line with which systemd ends every failure.
fn last_words(console: &str) -> Option<String> {
    let console = console::strip_ansi_codes(console);
    let lines = console.lines().map(str::trim);
    let last = lines.filter(|line| !line.is_empty() && !line.contains("Exiting PID 1")).tail(2).join(" ");
    (!last.is_empty()).then(|| shorten(&last, 600))
}

fn fix_for(cause: &str) -> Option<&'static str> {
    let cause = cause.to_lowercase();
    FIXES.iter().find(|(signs, _)| signs.iter().any(|sign| cause.contains(sign))).map(|(_, fix)| *fix)
}

/// Keeps the errors of kind's output, and drops kubeadm's progress and Go's stack frames.
fn without_stack_trace(output: &str) -> String {
    let Some(start) = output.find("ERROR: ") else { return output.to_owned() };
    let mut lines = output[start..].lines().map(|line| line.trim_start_matches("Command Output: "));
    let first = lines.next();
    let is_error = |line: &&str| {
        ["error", "docker: ", "failed"].iter().any(|start| line.to_lowercase().starts_with(start))
    };
    let kept = first.into_iter().chain(lines.rfind(is_error));
    kept.map(|line| shorten(line, 600)).join("\n").replacen("ERROR: ", "kind says: ", 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    const EXIT: &str =
        "Sat n init.scope[1]: kubelet.service: Main process exited, code=exited, status=1/FAILURE\n";

    fn kubelet(message: &str) -> String {
        format!("Sat n kubelet.service[7]: {message}\n")
    }

    #[test]
    fn the_last_error_before_an_exit_is_the_cause() {
        let fatal = r#""command failed" err="cgroup [\"kubelet\"] has some missing controllers: hugetlb""#;
        let life = [
            kubelet("E1226 1:2:3 7 reflector.go:1] connection refused"),
            kubelet(&format!("E1226 1:2:3 7 run.go:72] {fatal}")),
            kubelet("I1226 1:2:3 7 server.go:1] shutting down"),
            EXIT.to_owned(),
        ];
        let found = last_fatal(&life.concat().repeat(3), "kubelet").unwrap();
        assert_eq!(found, Fatal { daemon: "kubelet", line: fatal.to_owned(), exits: 3 });
        assert!(fix_for(&found.line).unwrap().contains("cgroup controller"));
        assert_eq!(last_fatal(&life.concat(), "containerd"), None);
    }

    #[test]
    fn a_kubelet_that_has_recovered_is_no_cause() {
        let early = kubelet("E1226 1:2:3 7 run.go:72] \"command failed\" err=\"no socket yet\"") + EXIT;
        let later = kubelet("I1226 1:2:4 8 kubelet.go:1] \"Starting kubelet main sync loop\"");
        assert_eq!(last_fatal(&(early.repeat(5) + &later), "kubelet"), None);
    }

    #[test]
    fn a_control_plane_pod_is_a_cause_only_if_it_gave_up() {
        let reason = |messages: &[&str]| {
            let lines: Vec<_> =
                messages.iter().map(|it| format!("2026-01-01T00:00:00Z stderr F {it}")).collect();
            reason_for_exit(&lines.join("\n"))
        };
        let refusal = "flag provided but not defined: -feature-gates";
        assert_eq!(reason(&[refusal, "Usage:", "", "Flags:"]).unwrap(), refusal);
        assert!(fix_for(refusal).unwrap().contains("extraArgs"));
        assert_eq!(reason(&["F1229 1:2:3 1 instance.go:2] no storage"]).unwrap(), "no storage");
        assert_eq!(reason(&["E1229 1:2:3 1 reflector.go:1] connection refused"]), None);
    }

    #[test]
    fn cgroup_v2_is_advised_only_if_the_kubelet_asks_for_it() {
        let slow = "could not find a log line that matches \"Reached target .*Multi-User System.*|detected cgroup v1\"";
        assert!(fix_for(slow).unwrap().contains("--timeout-scale"));
        assert_eq!(fix_for("cgroup v1 support is in maintenance mode"), None);
        let refusal = "failed to validate kubelet configuration, error: kubelet is configured to not run on a host using cgroup v1";
        assert!(fix_for(refusal).unwrap().contains("cgroup v2"));
    }

    #[test]
    fn kinds_stack_trace_is_left_out() {
        let output = "`kind create` failed\n ✗ Starting\nERROR: failed to init node\n\nCommand Output: I1226 loading\n\
            error: the kubelet is not healthy\nk8s.io/kubernetes/cmd/kubeadm/app.Run\n\tapp/kubeadm.go:48\nruntime.goexit";
        assert_eq!(
            without_stack_trace(output),
            "kind says: failed to init node\nerror: the kubelet is not healthy"
        );
    }
}
