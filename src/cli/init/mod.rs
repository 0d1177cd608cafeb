//! `kind-e2e init`: a first e2e.toml.

mod layout;

use std::{fs::File, io::Write, path::Path};

use anyhow::{Context, Result};
use minijinja::Environment;

use self::layout::Layout;
use crate::output::Warning;

pub(super) async fn init() -> Result<()> {
    let mut layout = Layout::of(Path::new("."));
    if let Err(error) = layout.read_rendered(Path::new(".")).await {
        Warning::minor(format!("the image's name is a guess: {error:#}")).print();
    }
    let mut engine = Environment::new();
    engine.set_trim_blocks(true);
    engine.set_keep_trailing_newline(true);
    // A JSON string is valid TOML and never spans lines, so it is also safe in a commented-out setting.
    engine.add_filter("quoted", |text: &str| serde_json::Value::from(text).to_string());
    let text = engine.render_str(include_str!("e2e.toml.jinja"), &layout)?;

    let file = File::create_new("e2e.toml")
        .context("cannot create e2e.toml; if there is one, edit it or move it away");
    file?.write_all(text.as_bytes()).context("cannot write e2e.toml")?;
    let found = layout.summary();
    let _ = writeln!(
        std::io::stdout(),
        "Wrote e2e.toml{found}.\nRead it, and then run `kind-e2e check` and `kind-e2e run`."
    );
    Ok(())
}
