//! Runs git in a sandbox, like all that touches the agent's repository. What it prints is not trusted.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use towline_link::Link;
use towline_link::protocol::PIECE_BYTES;
use towline_refusal::{Result, invalid, unavailable};
use towline_wire::channel::{Exec, ExecOutput};
use uuid::Uuid;

/// For one command, which may be a push.
const TIME_MAX: Duration = Duration::from_secs(600);
const OUTPUT_BYTES_MAX: usize = 64 << 20;
/// How much of git's error output is kept.
const COMPLAINT_BYTES_MAX: usize = 4 << 10;

#[derive(Clone)]
pub(crate) struct Git<'a> {
    link: &'a Link,
    /// From `/workspace`.
    folder: String,
    env: BTreeMap<String, String>,
}

pub(crate) struct Ran {
    pub is_ok: bool,
    pub output: Vec<u8>,
    pub complaint: String,
}

/// A git with an index of its own, so that the agent's stays as it is.
pub(crate) struct SpareIndex<'a> {
    pub git: Git<'a>,
    path: String,
}

impl<'a> SpareIndex<'a> {
    pub fn of(git: &Git<'a>) -> Self {
        let path = format!("/tmp/towline-index-{}", Uuid::new_v4());
        let mut git = git.clone();
        git.env.insert("GIT_INDEX_FILE".into(), path.clone());
        Self { git, path }
    }

    pub async fn remove(self) -> Result<()> {
        self.git.spawn(Exec::new(["rm", "-f", &self.path]), b"").await.map(drop)
    }
}

/// The records in the output of a command that was given `-z`.
pub(crate) fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|record| !record.is_empty())
}

/// Input for a command that was given `-z`.
pub(crate) fn input(records: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    records.into_iter().flat_map(|record| [record.as_ref(), b"\0"].concat()).collect()
}

impl<'a> Git<'a> {
    /// In the repository at `prefix`, which is empty for the outermost.
    pub fn at(link: &'a Link, prefix: &[u8]) -> Self {
        let folder = format!("./{}", String::from_utf8_lossy(prefix));
        // Named, so that git does not take the repository around one that the agent has removed.
        let env = [("GIT_DIR", ".git"), ("GIT_LITERAL_PATHSPECS", "1"), ("LC_ALL", "C")];
        Self { link, folder, env: env.map(|(name, value)| (name.into(), value.into())).into() }
    }

    /// No hook runs, since one could change what is committed.
    pub async fn try_run(&self, arguments: &[&str], input: &[u8]) -> Result<Ran> {
        let git = ["git", "-c", "core.hooksPath=/dev/null", "-c", "core.safecrlf=false", "-C", &self.folder];
        self.spawn(Exec::new(git.iter().chain(arguments).copied()), input).await
    }

    /// Returns the output. A failure is a refusal with git's words.
    pub async fn run(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let Ran { is_ok, output, complaint } = self.try_run(arguments, input).await?;
        if is_ok {
            Ok(output)
        } else {
            Err(invalid(format!("`git {}` failed in the sandbox: {complaint}", arguments[0])))
        }
    }

    /// As [`Self::run`], for a line of text.
    pub async fn text(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(self.run(arguments, b"").await?.trim_ascii()).into())
    }

    /// As [`Self::text`], for a command that fails to say "no".
    pub async fn ask(&self, arguments: &[&str]) -> Result<Option<String>> {
        let ran = self.try_run(arguments, b"").await?;
        Ok(ran.is_ok.then(|| String::from_utf8_lossy(ran.output.trim_ascii()).into()))
    }

    pub async fn commit_at(&self, name: &str) -> Result<Option<String>> {
        self.ask(&["rev-parse", "--verify", "--quiet", &format!("{name}^{{commit}}")]).await
    }

    pub async fn is_ancestor(&self, older: &str, newer: &str) -> Result<bool> {
        Ok(older == newer || self.ask(&["merge-base", "--is-ancestor", older, newer]).await?.is_some())
    }

    /// The paths that are in conflict in the index.
    pub async fn unmerged(&self) -> Result<Vec<Vec<u8>>> {
        let listed = self.run(&["ls-files", "--unmerged", "-z"], b"").await?;
        let paths = records(&listed).filter_map(|record| record.splitn(2, |&byte| byte == b'\t').nth(1));
        let mut paths: Vec<_> = paths.map(Vec::from).collect();
        paths.dedup();
        Ok(paths)
    }

    /// Adds to the file `name` of the git folder what `source`, a command of the shell, prints there.
    pub async fn append_to(&self, name: &str, source: &str, input: &[u8]) -> Result<()> {
        let script = format!("cd \"$1/.git\" && {source} >>{name}");
        self.spawn(Exec::new(["sh", "-c", &script, "sh", &self.folder]), input).await.map(drop)
    }

    async fn spawn(&self, mut exec: Exec, input: &[u8]) -> Result<Ran> {
        exec.env = self.env.clone();
        let cannot = |cause: &dyn std::fmt::Display| format!("cannot run git in the sandbox: {cause}");
        let process = self.link.spawn(&exec).await.map_err(|error| match error {
            towline_link::LinkError::Refused(failure) => invalid(cannot(&failure)),
            lost => unavailable(cannot(&lost)),
        })?;
        let towline_link::Process { input: mut pipe, output: mut outputs, .. } = process;
        let feed = async move {
            for piece in input.chunks(PIECE_BYTES) {
                pipe.send(Bytes::copy_from_slice(piece)).await.ok();
            }
            pipe.close();
            std::future::pending().await
        };
        let collect = async {
            let mut output = Vec::new();
            let mut complaint = Vec::new();
            loop {
                match outputs.next().await {
                    Some(ExecOutput::Stdout(bytes)) if output.len() < OUTPUT_BYTES_MAX => {
                        output.extend_from_slice(&bytes)
                    }
                    Some(ExecOutput::Stdout(_)) => return Err(invalid(cannot(&"it prints too much"))),
                    Some(ExecOutput::Stderr(bytes)) => {
                        complaint.extend(bytes.iter().take(COMPLAINT_BYTES_MAX - complaint.len()))
                    }
                    Some(ExecOutput::Exited(code)) => {
                        let complaint = String::from_utf8_lossy(complaint.trim_ascii()).into();
                        return Ok(Ran { is_ok: code == 0, output, complaint });
                    }
                    Some(ExecOutput::Failed(failure)) => return Err(unavailable(cannot(&failure))),
                    None => return Err(unavailable(cannot(&"it has gone"))),
                }
            }
        };
        tokio::select! {
            ran = collect => ran,
            never = feed => never,
            () = tokio::time::sleep(TIME_MAX) => Err(unavailable(cannot(&"it did not finish in time"))),
        }
    }
}
