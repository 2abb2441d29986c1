//! `init`, which writes a first project file from what the repository shows.

mod devcontainer;
mod lock_files;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result, bail};
use toml::Value;
use towline_project::{FILE_NAME, ProjectFile};

use super::launch::current_checkout;
use crate::print::{self, Line, Tone};

#[derive(Default)]
struct Draft {
    image: Option<String>,
    setup: Option<String>,
    /// A command that probably runs the tests.
    tests: Option<String>,
    env: BTreeMap<String, Value>,
    prepare: Vec<String>,
    inputs: Vec<String>,
    /// The files that it was made from.
    sources: Vec<String>,
    /// What could not be used, each with why.
    unused: Vec<String>,
}

pub fn init() -> Result<()> {
    let checkout = current_checkout("run this in the one that is to get the file")?;
    let mut draft = Draft::default();
    lock_files::read(&checkout, &mut draft)?;
    devcontainer::read(&checkout, &mut draft)?;
    let text = draft.text();
    let file = ProjectFile::parse(&text).map_err(anyhow::Error::msg).context("nothing was written")?;
    match File::create_new(checkout.root().join(FILE_NAME)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{FILE_NAME} exists already: edit it, or delete it first")
        }
        created => created
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {FILE_NAME}"))?,
    }
    let sources =
        if draft.sources.is_empty() { "no lock file or devcontainer.json".into() } else { draft.sources.join(", ") };
    print::note(&Line::of(Tone::Good, "Wrote").and(Tone::Plain, format!(" {FILE_NAME}, from {sources}:")));
    text.lines().try_for_each(|line| print::line(&Line::plain(line)))?;
    draft.unused.iter().for_each(|what| print::note(&Line::of(Tone::Warning, format!("Not used: {what}"))));
    if !file.outside.keys().is_empty() {
        print::hint("It takes variables from your shell, which it may do after `towline trust`.");
    }
    Ok(())
}

impl Draft {
    fn text(&self) -> String {
        let quoted = |text: &str| Value::from(text).to_string();
        let mut text = "# Settings for agents on this repository. Flags override them.\n".to_owned();
        for (key, value) in [("image", &self.image), ("setup", &self.setup)] {
            text.extend(value.iter().map(|value| format!("{key} = {}\n", quoted(value))));
        }
        text += "\n# With this line, a turn ends only once the command passes.\n";
        text += &format!("# check = {}\n", quoted(self.tests.as_deref().unwrap_or("make test")));
        if !self.env.is_empty() {
            text += "\n[env]\n";
            let is_bare = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            let key = |name: &str| if is_bare(name) { name.to_owned() } else { quoted(name) };
            text.extend(self.env.iter().map(|(name, value)| format!("{} = {value}\n", key(name))));
        }
        if !self.prepare.is_empty() {
            text += "\n# It runs once, and again when one of the inputs has changed.\n[prepare]\n";
            text += &format!(
                "run = {}\ninputs = {}\n",
                quoted(&self.prepare.join(" && ")),
                Value::from(self.inputs.clone())
            );
        }
        text
    }
}
