//! Finds what in a case's folder looks like a check, but is never checked.

use std::path::Path;

use super::{kinds::TestStep, step::Step};
use crate::{config::KuttlCommand, output::Warning};

/// Warns of a file that no step reads. `references` is the text of the TestSteps and TestAsserts.
pub(super) fn of_unread_file(file: &Path, references: &str) -> Option<Warning> {
    let name = file.file_name()?.to_string_lossy();
    if name.starts_with("chainsaw-test.") {
        return Some(Warning::serious(format!(
            "{name} is a chainsaw test, and is not read; only the numbered files run, by kuttl's rules"
        )));
    }
    let is_yaml = file.extension().is_some_and(|ending| ending == "yaml" || ending == "yml");
    let looks_like_a_check =
        is_yaml && ["assert", "errors"].iter().any(|word| name.to_lowercase().starts_with(word));
    let looks_like_a_step = looks_like_a_check || name.starts_with(|c: char| c.is_ascii_digit());
    (looks_like_a_step && !references.contains(&*name)).then(|| {
        Warning::serious(format!("{name} is passed over, by kuttl too; a step's file is named NN-WORDS.yaml"))
    })
}

pub(super) fn of_steps(steps: &[Step]) -> Vec<Warning> {
    let checks = |step: &Step| {
        step.asserts_something() || step.settings.iter().flat_map(|it| &it.commands).any(is_a_check)
    };
    if !steps.iter().any(checks) {
        return vec![Warning::serious(
            "it asserts nothing, so it passes whatever the operator does; add an NN-assert.yaml",
        )];
    }
    let idle = steps.iter().filter(|step| step.assert_place.is_some() && !checks(step));
    idle.map(|step| Warning::serious(format!("step {} has a TestAssert, and nothing to check", step.title)))
        .collect()
}

/// A step's command fails the case by its exit code, so a case may consist of scripts alone. One that only waits,
/// prints or changes objects passes whatever the operator does.
fn is_a_check(command: &KuttlCommand) -> bool {
    const WRITES: [&str; 10] =
        ["apply", "create", "replace", "patch", "delete", "label", "annotate", "scale", "set", "config"];
    let only_acts = |part: &str| {
        let words: Vec<_> = part.split_whitespace().collect();
        match words[..] {
            [] | ["sleep" | "echo" | "true" | "set" | "cat" | "mkdir" | "cd" | "export", ..] => true,
            ["kubectl", ..] => words.iter().any(|word| WRITES.contains(word)),
            ["helm", ..] => !words.contains(&"test") && !words.contains(&"--wait"),
            _ => words[0].starts_with('#'),
        }
    };
    let text = format!("{}\n{}", command.command, command.script).replace("\\\n", " ");
    let mut heredoc_end = None;
    let mut lines = text.lines().map(str::trim).filter(|line| {
        if let Some(end) = heredoc_end {
            heredoc_end = Some(end).filter(|end| end != line);
            return false;
        }
        heredoc_end = line.split_once("<<").and_then(|(_, rest)| {
            let rest = rest.trim_start_matches(['-', ' ', '"', '\'']);
            rest.split([' ', '"', '\'', '<']).next().filter(|end| !end.is_empty())
        });
        !line.ends_with("|| true")
    });
    !command.ignore_failure
        && !command.background
        && !lines.all(|line| line.split([';', '|', '&']).all(only_acts))
}

pub(super) fn of_deletions(settings: &TestStep) -> impl Iterator<Item = Warning> {
    let sweeping = settings.delete.iter().filter(|target| target.name.is_empty() && target.labels.is_empty());
    sweeping.map(|target| {
        Warning::minor(format!(
            "an entry of `delete` has no `name` and no `labels`, so it means every {}",
            target.kind
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_a_check_if_the_operator_can_fail_it() {
        let script = |text: &str| KuttlCommand { script: text.to_owned(), ..KuttlCommand::default() };
        assert!(
            [
                "./verify.sh",
                "sleep 5; kubectl wait --for=delete pod/a",
                "echo a | grep b",
                "cat <<EOF | kubectl apply -f -\nkind: A\nEOF\n./verify.sh"
            ]
            .map(script)
            .iter()
            .all(is_a_check)
        );
        assert!(
            ![
                "true",
                "# wait\nsleep 5 && echo done",
                "kubectl -n a apply -f b",
                "kubectl scale a \\\n --replicas 1",
                "helm install a b",
                "kubectl get a || true",
                "kubectl apply -f - <<'EOF'\nkind: A\nEOF"
            ]
            .map(script)
            .iter()
            .any(is_a_check)
        );
        assert!(!is_a_check(&KuttlCommand { ignore_failure: true, ..script("./verify.sh") }));
    }
}
