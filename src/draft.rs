//! A message on its way from the user: its text, and the files that go with it.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use towline_client::wire::api::{ATTACHMENT_BYTES_MAX, AttachmentId, Row, Slug, check_attachment_count, checked_text};
use towline_client::{Client, Error};

const LONG_TEXT_NAME: &str = "message.txt";
const LONG_TEXT_REMARK: &str = "(That is only how my message begins. All of it is attached, as message.txt.)";

/// How much of a long text's first line stays in the message, to name it.
const OPENING_CHARS: usize = 200;

#[derive(Clone, clap::Args)]
pub struct AttachFlags {
    /// Send a picture or another file with it. Repeat it for more
    #[arg(long = "attach", value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

pub struct Draft {
    pub text: String,
    /// Whether it was typed by someone who stays to answer questions.
    pub is_attended: bool,
    /// Each with its name.
    files: Vec<(String, Bytes)>,
}

impl Draft {
    /// A text past the bound on a message becomes a file.
    pub fn new(text: &str, paths: &[PathBuf]) -> Result<Self> {
        let mut files = Vec::new();
        let text = match checked_text(text) {
            Err(refusal) if refusal.error == Slug::MessageTooLong => {
                files.push((LONG_TEXT_NAME.into(), text.to_owned().into()));
                let opening = text.trim_start().lines().next().unwrap_or_default();
                format!("{opening:.OPENING_CHARS$}\n\n{LONG_TEXT_REMARK}")
            }
            checked => checked?.into(),
        };
        check_attachment_count(files.len() + paths.len())?;
        for path in paths {
            files.push(read(path).with_context(|| format!("cannot attach {}", path.display()))?);
        }
        Ok(Self { text, is_attended: false, files })
    }

    /// Adds a file that is not on the disk.
    pub fn attach(&mut self, name: String, bytes: Bytes) -> Result<()> {
        check_attachment_count(self.files.len() + 1)?;
        ensure!(bytes.len() <= ATTACHMENT_BYTES_MAX, "{name} is over {} MiB", ATTACHMENT_BYTES_MAX >> 20);
        self.files.push((name, bytes));
        Ok(())
    }

    /// It is safe to repeat: an upload that no message names expires.
    pub async fn upload(&self, client: &Client) -> Result<Vec<AttachmentId>, Error> {
        let mut ids = Vec::new();
        for (name, bytes) in &self.files {
            ids.push(client.upload_attachment(name, bytes.clone()).await?.id);
        }
        Ok(ids)
    }
}

/// A message's whole text as it was written, and the names of its other files.
pub async fn as_written(client: &Client, message: &Row) -> Result<(String, Vec<String>)> {
    let mut text = message.text();
    let mut attachments = message.attachments().peekable();
    if let Some(whole) = attachments.next_if(|it| it.filename == LONG_TEXT_NAME && text.ends_with(LONG_TEXT_REMARK)) {
        text = String::from_utf8_lossy(&client.attachment(whole.id).await?).into();
    }
    Ok((text, attachments.map(|attachment| attachment.filename.clone()).collect()))
}

fn read(path: &Path) -> Result<(String, Bytes)> {
    ensure!(!path.is_dir(), "it is a folder: attach its files, or an archive of it");
    let mut bytes = Vec::new();
    File::open(path)?.take(ATTACHMENT_BYTES_MAX as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() <= ATTACHMENT_BYTES_MAX,
        "it is over {} MiB: lend its folder with --mount, or use `towline cp`",
        ATTACHMENT_BYTES_MAX >> 20
    );
    Ok((path.file_name().unwrap_or_default().to_string_lossy().replace(char::is_control, "_"), bytes.into()))
}
