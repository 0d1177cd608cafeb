//! Finding containers, running programs in them, and stopping them.

use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;

use super::Engine;
use crate::tools::Cmd;

impl Engine {
    /// The names of the containers with a label, stopped ones too.
    pub async fn containers(&self, label: &str, value: &str) -> Result<Vec<String>> {
        let list = self.command().args(["ps", "--all", "--format={{.Names}}"]);
        let listed = list.flag("filter", format!("label={label}={value}")).run().await?;
        Ok(listed.lines().map(str::to_owned).sorted().collect())
    }

    /// Removes a network, if there is one of this name.
    pub async fn remove_network(&self, name: &str) -> Result<()> {
        self.command().args(["network", "rm", "--force", "--", name]).run().await.map(drop)
    }

    /// The command that runs a program in a container as root, with stdin passed through.
    pub fn exec(&self, container: &str, program: &[&str]) -> Cmd {
        self.command().args(["exec", "--interactive", container]).args(program)
    }

    /// The last lines that a container's first process has printed.
    pub async fn console(&self, container: &str) -> Result<String> {
        self.control(&["logs", "--tail=2000"], container).await
    }

    pub async fn is_running(&self, container: &str) -> Result<bool> {
        self.state_is("Running", container).await
    }

    pub async fn pause(&self, container: &str) -> Result<()> {
        self.control(&["pause"], container).await.map(drop)
    }

    /// Unpauses a container. One that is not paused is left alone, so this is safe to repeat.
    pub async fn unpause(&self, container: &str) -> Result<()> {
        if self.state_is("Paused", container).await? {
            self.control(&["unpause"], container).await?;
        }
        Ok(())
    }

    /// Kills a container without warning, and starts it again.
    pub async fn restart(&self, container: &str) -> Result<()> {
        self.control(&["restart", "-t", "0"], container).await.map(drop)
    }

    /// Starts a container. One that is running is left alone, so this is safe to repeat.
    pub async fn start(&self, container: &str) -> Result<()> {
        self.control(&["start"], container).await.map(drop)
    }

    async fn state_is(&self, state: &str, container: &str) -> Result<bool> {
        let format = format!("--format={{{{.State.{state}}}}}");
        Ok(self.control(&["container", "inspect", &format], container).await?.trim() == "true")
    }

    async fn control(&self, verb: &[&str], container: &str) -> Result<String> {
        self.command().args(verb).arg(container).timeout(Duration::from_mins(1)).run().await
    }
}
