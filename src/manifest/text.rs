//! Reads users' text files, and suggests the nearest name for a typo.

use std::path::Path;

use anyhow::{Context, Result, ensure};

const MAX_FILE_BYTES: u64 = 32 << 20;

/// Reads a user's file: UTF-8, or UTF-16 with a byte-order mark as PowerShell writes it.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let read = || {
        ensure_ordinary_file(path)?;
        let bytes = std::fs::read(path)?;
        // `decode` goes by the byte-order mark if there is one, and drops it.
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!is_malformed, "it is not UTF-8; save it as UTF-8");
        Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Refuses what could block a reader or fill its memory: a pipe, a device, or a very large file.
pub(crate) fn ensure_ordinary_file(path: &Path) -> Result<()> {
    let file = path.metadata()?;
    ensure!(!file.is_dir(), "it is a folder; name a file");
    ensure!(
        file.is_file() || path == Path::new("/dev/null"),
        "it is a device, a pipe or a socket; name an ordinary file of at most 32 MiB"
    );
    ensure!(file.len() <= MAX_FILE_BYTES, "it is larger than 32 MiB; split it");
    Ok(())
}

/// The `count` names that are most similar to `typed`, best first, for "did you mean" hints.
pub(crate) fn nearest<'a>(
    typed: &str,
    names: impl IntoIterator<Item = &'a str>,
    count: usize,
) -> Vec<&'a str> {
    let typed = typed.to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let parts = name.split("::").chain([name.as_str()]);
        parts.map(|part| strsim::jaro_winkler(&typed, part)).fold(0.0, f64::max)
    };
    let mut scored: Vec<_> = names.into_iter().map(|name| (likeness(name), name)).collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(count).map(|(_, name)| name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_and_line_ends_do_not_change_the_text() {
        let saved = "\u{feff}a: é\r\nb: 1\r";
        let file = tempfile::NamedTempFile::new().unwrap();
        for bytes in [
            saved.as_bytes().to_vec(),
            saved.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            saved.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ] {
            std::fs::write(&file, bytes).unwrap();
            assert_eq!(read_text(file.path()).unwrap(), "a: é\nb: 1\n");
        }
        std::fs::write(&file, b"a: \xe9\n").unwrap();
        assert!(format!("{:#}", read_text(file.path()).unwrap_err()).contains("save it as UTF-8"));
    }
}
