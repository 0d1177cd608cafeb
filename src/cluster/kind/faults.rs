//! Injecting node faults and undoing them. An undo is safe to repeat, and safe after a partial injection.

use anyhow::{Context, Result};
use serde_json::Value;

use super::Nodes;
use crate::manifest;

const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";

#[derive(Clone)]
pub(crate) enum Fault {
    KubeletStopped,
    RuntimeStopped,
    Frozen,
    CutOff,
    Restarted,
    KubeletSettings { before: String, after: String },
}

impl Fault {
    pub fn describe(&self) -> &'static str {
        match self {
            Self::KubeletStopped => "stop the kubelet of",
            Self::RuntimeStopped => "stop the container runtime of",
            Self::Frozen => "freeze",
            Self::CutOff => "cut off",
            Self::Restarted => "restart",
            Self::KubeletSettings { .. } => "change the kubelet's settings on",
        }
    }
}

impl Nodes {
    /// The fault that merges `patch` into a node's KubeletConfiguration.
    pub async fn kubelet_settings(&self, node: &str, patch: &Value) -> Result<Fault> {
        let before = self.exec(node, &["cat", KUBELET_CONFIG]).await?;
        let mut settings =
            manifest::documents(&before)?.pop().context("the kubelet's configuration is empty")?;
        json_patch::merge(&mut settings, patch);
        Ok(Fault::KubeletSettings { before, after: settings.to_string() })
    }

    pub async fn inject(&self, node: &str, fault: &Fault) -> Result<()> {
        match fault {
            Fault::KubeletStopped => self.shell(node, "systemctl stop kubelet").await,
            Fault::RuntimeStopped => self.shell(node, "systemctl stop containerd").await,
            Fault::Frozen => self.engine.pause(node).await,
            Fault::CutOff => self.shell(node, &for_each_rule("$tables -w -t mangle -I $rule")).await,
            Fault::Restarted => self.engine.restart(node).await,
            Fault::KubeletSettings { after, .. } => self.restart_kubelet_with(node, after).await,
        }
    }

    pub async fn undo(&self, node: &str, fault: &Fault) -> Result<()> {
        match fault {
            Fault::KubeletStopped => self.shell(node, "systemctl start kubelet").await,
            Fault::RuntimeStopped => self.shell(node, "systemctl start containerd").await,
            Fault::Frozen => self.engine.unpause(node).await,
            Fault::CutOff => {
                let remove = "if $tables -w -t mangle -C $rule; then $tables -w -t mangle -D $rule; fi";
                self.shell(node, &for_each_rule(remove)).await
            }
            Fault::Restarted => self.engine.start(node).await,
            Fault::KubeletSettings { before, .. } => self.restart_kubelet_with(node, before).await,
        }
    }

    async fn shell(&self, node: &str, script: &str) -> Result<()> {
        self.exec(node, &["sh", "-ec", script]).await.map(drop)
    }

    async fn restart_kubelet_with(&self, node: &str, settings: &str) -> Result<()> {
        let script = r#"printf %s "$2" >"$1"; systemctl restart kubelet"#;
        self.exec(node, &["sh", "-ec", script, "sh", KUBELET_CONFIG, settings]).await.map(drop)
    }
}

/// Runs `action` for each rule that cuts a node off. The link stays up, so the node keeps address and routes.
fn for_each_rule(action: &str) -> String {
    format!(
        "for tables in iptables ip6tables; do \
         for rule in 'PREROUTING -i eth0 -j DROP' 'POSTROUTING -o eth0 -j DROP'; do {action}; done; done"
    )
}
