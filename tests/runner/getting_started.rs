//! Types along with docs/getting-started.md, on the Go example. `make nightly` runs this.

use crate::sandbox::{REPOSITORY, Sandbox};

crate::trials![each_command_prints_what_the_page_shows];

/// In a `console` block, a line with `$` is a command. Each other line must be in its output, apart from any `…`.
fn each_command_prints_what_the_page_shows() {
    let page = std::fs::read_to_string(format!("{REPOSITORY}/docs/getting-started.md")).unwrap();
    let mut sandbox = Sandbox::new();
    sandbox.first_on_path = std::path::Path::new(env!("CARGO_BIN_EXE_kind-e2e")).parent().map(Into::into);
    duct::cmd!("cp", "-R", format!("{REPOSITORY}/examples/go-operator/."), &sandbox.path).run().unwrap();
    let blocks = page.split("```console").skip(1).map(|rest| rest.split("```").next().unwrap());
    let steps: Vec<_> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
    assert!(steps.len() >= 8);
    for step in steps {
        let (command, shown) = step.split_once('\n').unwrap_or((step, ""));
        let ran = sandbox
            .finish(&sandbox.start("/bin/sh".into(), &format!("-c {}", shlex::try_quote(command).unwrap())));
        ran.exits(if shown.contains("FAILED") { 101 } else { 0 });
        let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        for part in shown.lines().flat_map(|line| line.split('…')) {
            assert!(
                words(&ran.text).contains(&words(part)),
                "`{command}` has not printed {part:?}:\n{}",
                ran.text
            );
        }
    }
}
