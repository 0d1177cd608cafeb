//! Lets libtest-mimic print, and adds the number of warnings to its summary line.
//!
//! libtest-mimic has no hook for that line, and panics if standard output is closed. So it prints into a
//! pipe, from which the text is copied.

use std::{
    io::{self, Read},
    os::fd::AsRawFd,
};

use libtest_mimic::{Arguments, ColorSetting, Trial};

use super::turn::Turn;

/// Runs the trials. `warnings` is called after the last of them has ended.
pub(super) fn print(
    arguments: Arguments,
    trials: Vec<Trial>,
    turn: Turn,
    warnings: impl Fn() -> usize + Send,
) -> io::Result<()> {
    let (reader, writer) = io::pipe()?;
    let color = match arguments.color {
        None | Some(ColorSetting::Auto) if console::colors_enabled() => Some(ColorSetting::Always),
        color => color,
    };
    let arguments =
        Arguments { logfile: Some(format!("/dev/fd/{}", writer.as_raw_fd())), color, ..arguments };
    std::thread::scope(|scope| {
        scope.spawn(move || copy(reader, turn, warnings));
        let _ = libtest_mimic::run(&arguments, trials);
        drop(writer);
    });
    Ok(())
}

/// Copies text as it arrives, since a line may stay open until its case ends.
fn copy(mut from: impl Read, mut to: Turn, warnings: impl Fn() -> usize) {
    let (mut buffer, mut line) = ([0; 8192], Vec::new());
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        let mut text = Vec::new();
        for byte in &buffer[..length] {
            if *byte != b'\n' {
                line.push(*byte);
            } else if std::mem::take(&mut line).starts_with(b"test result: ") {
                text.extend(match warnings() {
                    0 => Vec::new(),
                    1 => b"; 1 warning".into(),
                    count => format!("; {count} warnings").into_bytes(),
                });
            }
            text.push(*byte);
        }
        to.print(&text);
    }
}
