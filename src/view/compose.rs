//! A message that is being written in the user's own editor.

use std::fs::File;
use std::io::{Read, Write};

use anyhow::{Context, Result, ensure};
use tempfile::TempPath;
use tokio::process::{Child, Command};

use crate::print::{self, Line, Tone};
use crate::typed::{self, TEXT_BYTES_MAX};

/// The file is removed only once its text is safe in the input line.
pub struct Composition {
    editor: String,
    child: Child,
    file: TempPath,
    before: String,
    has_ended: bool,
}

impl Composition {
    /// The editor takes the terminal.
    pub fn start(text: &str) -> Result<Self> {
        let file = tempfile::Builder::new().prefix("towline-message-").suffix(".md").tempfile();
        let mut file = file.context("cannot make a temporary file: set TMPDIR to a folder that you can write")?;
        file.write_all(text.as_bytes()).context("cannot write the message to a temporary file")?;
        let editor = ["VISUAL", "EDITOR"].into_iter().find_map(|name| typed::given(std::env::var(name).ok()));
        let editor = editor.unwrap_or_else(|| "vi".into());
        // As for git, the variable is a command line. The shell must outlast a Ctrl-C that the editor outlasts.
        let script = format!("trap : INT QUIT; {editor} \"$1\"");
        let child = Command::new("/bin/sh").args(["-c", &script, "sh"]).arg(file.path()).spawn();
        let child = child.context("cannot start the editor")?;
        Ok(Self { editor, child, file: file.into_temp_path(), before: text.into(), has_ended: false })
    }

    /// Waits for the editor, and returns the new text. If this is dropped, the next call carries on.
    pub async fn text(&mut self) -> Result<String> {
        let status = self.child.wait().await?;
        self.has_ended = true;
        let written = self.read();
        let is_unchanged = written.as_ref().is_ok_and(|text| text == self.before.trim_end());
        let outcome = written.and_then(|text| {
            ensure!(status.code() != Some(127), "the editor `{}` was not found: set VISUAL or EDITOR", self.editor);
            ensure!(status.success(), "the editor `{}` failed ({status})", self.editor);
            Ok(text)
        });
        if outcome.is_err() && !is_unchanged && self.file.exists() {
            self.file.disable_cleanup(true);
            return outcome.with_context(|| format!("What you saved is kept in {}", self.file.display()));
        }
        outcome
    }

    fn read(&self) -> Result<String> {
        let mut text = String::new();
        let read =
            File::open(&self.file).and_then(|file| file.take(TEXT_BYTES_MAX as u64 + 1).read_to_string(&mut text));
        read.context("cannot read the message as UTF-8 text")?;
        ensure!(text.len() <= TEXT_BYTES_MAX, "the message is over {} MiB", TEXT_BYTES_MAX >> 20);
        Ok(typed::clean(&text).trim_end().into())
    }
}

impl Drop for Composition {
    fn drop(&mut self) {
        if !self.has_ended {
            self.file.disable_cleanup(true);
            print::note(&Line::of(Tone::Warning, format!("Not sent: the message in {}", self.file.display())));
        }
    }
}
