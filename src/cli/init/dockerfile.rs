//! Finds the Dockerfile of the operator's image, and reads how that image starts.

use std::path::Path;

use itertools::Itertools;
use regex::regex;

use super::files::{Files, is_aside, shown, text_of};

#[derive(Default)]
pub(super) struct Dockerfile {
    pub path: Option<String>,
    pub text: String,
}

impl Dockerfile {
    pub fn find(files: &Files, image: &str, gaps: &mut Vec<String>) -> Self {
        let mut all = files.named(&["Dockerfile", "Containerfile"]).filter(|path| !is_aside(path));
        let is_likely = |path: &&Path| {
            let folder = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
            regex!("^(|build|docker|image)$|(operator|manager|controller)$").is_match(&folder)
        };
        let Some(path) = all.find(is_likely) else {
            gaps.push(format!("There is no Dockerfile, so kind would pull {image}, and not test your code. Say in `images` how it is built."));
            return Self::default();
        };
        let found = Self { path: Some(shown(path)), text: text_of(path).replace("\\\n", " ") };
        let fixed = |source: &str| {
            source
                .split('/')
                .take_while(|part| !part.contains(['$', '*', '?']))
                .filter(|part| !part.is_empty())
                .join("/")
        };
        if let Some(missing) = found
            .copies()
            .map(|(source, _)| fixed(source))
            .find(|it| !it.is_empty() && !Path::new(it).exists())
        {
            gaps.push(format!("{} copies {missing}, which is not here. Give the image a `build` command that makes it, or a `context`.", path.display()));
        }
        found
    }

    fn instructions<'a>(&'a self, name: &'a str) -> impl DoubleEndedIterator<Item = &'a str> {
        self.text.lines().filter_map(move |line| line.trim().strip_prefix(name)?.strip_prefix([' ', '\t']))
    }

    /// Each path that it takes from its context, with where that goes.
    fn copies(&self) -> impl Iterator<Item = (&str, &str)> {
        let lines = self.instructions("COPY").chain(self.instructions("ADD"));
        lines
            .filter(|line| !line.contains("--from") && !line.contains("://") && !line.contains(['[', '<']))
            .flat_map(|line| {
                let mut paths = line.split_whitespace().filter(|word| !word.starts_with("--"));
                let target = paths.next_back().unwrap_or_default();
                paths.map(move |source| (source, target))
            })
    }

    /// The words of its last ENTRYPOINT or CMD.
    pub fn words(&self, instruction: &str) -> Vec<String> {
        let line = self.instructions(instruction).next_back().unwrap_or_default();
        serde_json::from_str(line).ok().or(shlex::split(line)).unwrap_or_default()
    }

    /// The project's file that is at this path in the image.
    pub fn source_of(&self, word: &str) -> Option<String> {
        let workdir = Path::new("/").join(self.instructions("WORKDIR").next_back().unwrap_or_default());
        let in_project = |(source, target): (&str, &str)| {
            let (source, rest) = (Path::new(source.trim_start_matches('/')), workdir.join(word));
            let rest = rest.strip_prefix(workdir.join(target)).ok()?;
            let is_the_file = rest.as_os_str().is_empty() || source.file_name() == Some(rest.as_os_str());
            let file = if source.is_file() && is_the_file { source.to_owned() } else { source.join(rest) };
            file.is_file().then(|| shown(file.strip_prefix(".").unwrap_or(&file)))
        };
        self.copies().find_map(in_project)
    }
}
