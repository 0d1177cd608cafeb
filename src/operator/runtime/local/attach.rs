//! `--attach`: tells the user how to start the operator, as under a debugger.

use std::fs;

use anyhow::Result;

use super::launch::{Launch, filled};
use crate::output::progress;

/// The variables go into a file, since some may come from Secrets, and since editors read them from one.
pub(super) fn explain(launch: &Launch) -> Result<()> {
    let fill = |text: &String| filled(text, launch.port, &launch.kubeconfig);
    let line = |(name, value)| anyhow::Ok(format!("{name}={}\n", shlex::try_quote(&fill(value))?));
    let file = launch.kubeconfig.with_file_name("operator.env");
    fs::write(&file, launch.variables.iter().map(line).collect::<Result<String>>()?)?;
    let words: Vec<_> = launch.words.iter().map(fill).collect();
    progress::note(format_args!(
        "Start the operator yourself. The cases wait for it with no deadline.\n    (cd {}; set -a; . {}; exec {})",
        shlex::try_quote(&launch.dir.to_string_lossy())?,
        shlex::try_quote(&file.to_string_lossy())?,
        shlex::try_join(words.iter().map(String::as_str))?
    ));
    Ok(())
}
