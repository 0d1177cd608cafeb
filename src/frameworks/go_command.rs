//! A `go test` command, taken apart, and the tests in its packages.

use std::{path::PathBuf, sync::LazyLock};

use anyhow::{Context, Result};
use regex::Regex;
use serde::Deserialize;

use super::{command_of, flags, go_pattern::Pattern, own_files::OwnFile};
use crate::{config::Tests, manifest::read_text};

const WITH_A_VALUE: &str = "C asmflags bench benchtime blockprofile blockprofilerate buildmode compiler count covermode \
    coverpkg coverprofile cpu cpuprofile exec fuzz fuzzminimizetime fuzztime gccgoflags gcflags installsuffix ldflags list \
    memprofile memprofilerate mod modfile mutexprofile mutexprofilefraction o outputdir overlay p parallel pgo pkgdir run \
    shuffle skip tags timeout toolexec trace vet";
const SWITCHES: &str = "a artifacts asan benchmem buildvcs cover failfast fullpath json linkshared modcacherw msan race \
    short trimpath v work x";
/// A regular expression for the parts of Go source that are not code.
pub(super) const COMMENTS_AND_LITERALS: &str =
    r#"//.*|/\*(?s:.*?)\*/|`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"#;
pub(super) const TEST_MAIN: &str = "TestMain";
/// The flags that decide which files a package has.
const FOR_GO_LIST: [&str; 6] = ["C", "mod", "modfile", "overlay", "race", "tags"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct GoCommand {
    /// The words before `test`.
    go: Vec<String>,
    /// Go's own flags, each as one word.
    pub flags: Vec<String>,
    packages: Vec<String>,
    /// The flags for the test binary.
    pub rest: Vec<String>,
}

#[derive(Clone, Default)]
pub(super) struct Package {
    /// How `go test` is told to test this package.
    pub words: Vec<String>,
    pub import_path: String,
    pub dir: PathBuf,
    /// Its tests, its fuzz tests, and its examples that have an output to compare.
    pub tests: Vec<String>,
    pub has_test_main: bool,
    /// The tests in the files that start a Ginkgo suite.
    pub ginkgo_tests: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Listed {
    import_path: String,
    dir: PathBuf,
    go_files: Vec<PathBuf>,
    test_go_files: Vec<PathBuf>,
    x_test_go_files: Vec<PathBuf>,
}

impl GoCommand {
    pub fn parse(words: &[String]) -> Result<Self> {
        let at =
            words.iter().skip(1).position(|word| word == "test").filter(|at| !words[*at].ends_with("make"));
        let at = at.context("the command must be a `go test`, so that tests can be picked; for any other, use the framework `command`")? + 1;
        let (mut command, mut words) =
            (Self { go: words[..at].to_vec(), ..Self::default() }, words[at + 1..].iter());
        let is_in = |list: &str, name: &str| {
            list.split_whitespace().any(|known| known == name.trim_start_matches("test."))
        };
        while let Some(word) = words.next() {
            match flags::parse(word) {
                Some(("args", None)) => command.rest.extend([word].into_iter().chain(&mut words).cloned()),
                Some((name, None)) if is_in(WITH_A_VALUE, name) => {
                    let value = words.next().with_context(|| format!("{word} has no value"))?;
                    command.flags.push(format!("-{name}={value}"));
                }
                Some((name, _)) if is_in(WITH_A_VALUE, name) || is_in(SWITCHES, name) => {
                    command.flags.push(word.clone())
                }
                None if command.rest.is_empty() => command.packages.push(word.clone()),
                _ => command.rest.push(word.clone()),
            }
        }
        // With any count, Go takes no result from its cache.
        let count = flags::take(&mut command.flags, &["count", "test.count"]).filter(|count| count != "0");
        command.flags.push(format!("-count={}", count.as_deref().unwrap_or("1")));
        Ok(command)
    }

    /// The command for some packages, with more flags for Go.
    pub fn words<'a>(&self, more: &[String], packages: impl IntoIterator<Item = &'a Package>) -> Vec<String> {
        let packages: Vec<_> = packages.into_iter().flat_map(|package| package.words.clone()).collect();
        [&self.go[..], &["test".to_owned()], &self.flags, more, &packages, &self.rest].concat()
    }

    /// The pattern of `-run` or `-skip`.
    pub fn pattern(&self, flag: &str) -> Result<Pattern> {
        Pattern::parse(&self.value(flag).unwrap_or_default())
    }

    pub fn coverage_profile(&self, tests: &Tests) -> Option<OwnFile> {
        let mut path = tests.dir.clone();
        path.extend(["C", "outputdir"].into_iter().filter_map(|flag| self.value(flag)));
        Some(OwnFile::Coverage(path.join(self.value("coverprofile")?)))
    }

    fn value(&self, flag: &str) -> Option<String> {
        flags::take(&mut self.flags.clone(), &[flag, &format!("test.{flag}")])
    }

    /// Reads the tests from the source. `go test -list` would run each TestMain, which often sets a cluster up.
    pub async fn packages(&self, tests: &Tests) -> Result<Vec<Package>> {
        let is_for_list =
            |word: &&String| flags::parse(word).is_some_and(|(name, _)| FOR_GO_LIST.contains(&name));
        let list = command_of(tests, &self.go).arg("list").args(self.flags.iter().filter(is_for_list));
        let list = list.args(["-find", "-json=ImportPath,Dir,GoFiles,TestGoFiles,XTestGoFiles"]);
        let printed = list.args(&self.packages).run().await?;
        let mut packages = Vec::new();
        for listed in serde_json::Deserializer::from_str(&printed).into_iter::<Listed>() {
            let Listed { import_path, dir, go_files, test_go_files, x_test_go_files } =
                listed.context("cannot read what `go list` has printed")?;
            // This is Go's name for a package that is given as files.
            let words = if import_path == "command-line-arguments" {
                self.packages.clone()
            } else {
                vec![import_path.clone()]
            };
            let mut package = Package { words, import_path, dir: dir.clone(), ..Package::default() };
            for file in test_go_files.iter().chain(&x_test_go_files) {
                let source = read_text(&dir.join(file))?;
                let (mains, found): (Vec<_>, Vec<_>) =
                    functions_in(&source).partition(|name| name == TEST_MAIN);
                let may_start_ginkgo =
                    |name: &&String| name.starts_with("Test") && source.contains("RunSpecs");
                package.ginkgo_tests.extend(found.iter().filter(may_start_ginkgo).cloned());
                package.has_test_main |= !mains.is_empty();
                package.tests.extend(found);
            }
            // In the layout of Kubernetes' own suite, the test calls a helper that starts Ginkgo.
            let starts_ginkgo =
                |file: &PathBuf| read_text(&dir.join(file)).is_ok_and(|source| source.contains("RunSpecs"));
            if package.ginkgo_tests.is_empty()
                && go_files.iter().chain(&test_go_files).chain(&x_test_go_files).any(starts_ginkgo)
            {
                package.ginkgo_tests =
                    package.tests.iter().filter(|name| name.starts_with("Test")).cloned().collect();
            }
            packages.push(package);
        }
        Ok(packages)
    }
}

/// The functions that `go test` calls. An example counts only if it has an output comment, as Go runs no other.
fn functions_in(source: &str) -> impl Iterator<Item = String> {
    // Comments and literals are matched too, so that nothing inside them is taken for a function.
    static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
        let test =
            r"func\s+(?<test>(?:Test|Fuzz)(?:[\w--\p{Ll}]\w*)?)\s*\(\s*\w*\s*\*\s*(?:\w+\.)?[TFM]\s*,?\s*\)";
        let example = r"func\s+(?<example>Example(?:[\w--\p{Ll}]\w*)?)\s*\(\s*\)";
        let output = r"(?<output>/[/*]\s*(?i:(?:unordered )?output:))";
        Regex::new(&format!(r"{output}.*|{COMMENTS_AND_LITERALS}|{test}|{example}|[{{}}]"))
            .expect("the expression is fixed")
    });
    let (mut example, mut depth) = (None, 0);
    TOKENS.captures_iter(source).filter_map(move |token| {
        depth += i32::from(&token[0] == "{") - i32::from(&token[0] == "}");
        if &token[0] == "}" && depth == 0 {
            example = None;
        }
        example = token.name("example").or(example);
        let name = token.name("test").or_else(|| example.take_if(|_| token.name("output").is_some()))?;
        Some(name.as_str().to_owned())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_taken_apart_as_go_does_it() {
        let parse = |line: &str| GoCommand::parse(&shlex::split(line).unwrap());
        let command =
            parse("env A=b go test -tags e2e -v ./a ./b -timeout 5m -level full -count 3 -args -run x")
                .unwrap();
        assert_eq!(command.go, ["env", "A=b", "go"]);
        assert_eq!(command.flags, ["-tags=e2e", "-v", "-timeout=5m", "-count=3"]);
        assert_eq!(command.packages, ["./a", "./b"]);
        assert_eq!(command.rest, ["-level", "full", "-args", "-run", "x"]);
        assert_eq!(parse("go test").unwrap().flags, ["-count=1"]);
        assert!(parse("make test").is_err() && parse("go vet").is_err());
    }

    #[test]
    fn only_what_go_would_run_is_a_test() {
        let source = "func TestMain(m *testing.M) {}\nfunc TestA(t *testing.T) { _ = '\"' }\nfunc Testimony(t *testing.T) {}\n\
            /*\nfunc TestOld(t *testing.T) {}\n*/\n// func TestOff(t *testing.T)\nvar s = `\nfunc TestText(t *testing.T) {}`\n\
            func (s *Suite) TestMethod(t *testing.T) {}\nfunc Test_b(*testing.T) {}\nfunc TestÜ(\n\tt *T,\n) {}";
        assert_eq!(functions_in(source).collect::<Vec<_>>(), ["TestMain", "TestA", "Test_b", "TestÜ"]);
        let source = "func ExampleSilent() { if a { b() } }\n// Output: none\nfunc Example() {\nif a { b() }\n// Output: tea\n}\n\
            func Example_any() {\n// Unordered output:\n// a\n}\nfunc FuzzBrew(f *testing.F) {}";
        assert_eq!(functions_in(source).collect::<Vec<_>>(), ["Example", "Example_any", "FuzzBrew"]);
    }
}
