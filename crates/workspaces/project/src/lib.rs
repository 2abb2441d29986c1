//! A project's `.towline.toml`, which holds what would otherwise be flags.
//!
//! A repository is not trusted. So what the file asks for outside the sandbox is kept apart, in [`Outside`], and
//! [`ProjectFile::fill`] never uses it.

mod personal;
mod values;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::Path;

use serde::Deserialize;
use towline_wire::api::{Prepare, Start};
use towline_wire::endpoint::Network;

pub use self::personal::PersonalFiles;
pub use self::values::network;
use self::values::{Agent, Bring, Hosts, Text, Texts, Variable, Variables};

pub const FILE_NAME: &str = ".towline.toml";
const FILE_BYTES_MAX: u64 = 256 << 10;

#[derive(Debug, Default, PartialEq)]
pub struct ProjectFile {
    /// It may be used untrusted only if it can be pulled with no login.
    pub image: Option<String>,
    pub network: Option<Network>,
    pub env: BTreeMap<String, String>,
    pub setup: Option<String>,
    pub check: Option<String>,
    pub prepare: Option<Prepare>,
    /// `bring = false`.
    pub brings_nothing: bool,
    pub outside: Outside,
}

/// What works only for a user who has trusted it.
#[derive(Debug, Default, PartialEq)]
pub struct Outside {
    /// `codex`, `claude`, `opencode` or `program`. With any of them, every program in the sandbox can call the user's models.
    pub agent: Option<String>,
    pub model: Option<String>,
    /// Each as `--mount` takes it.
    pub mounts: Vec<String>,
    pub bring: Vec<String>,
    pub mcp: Option<String>,
    /// For each variable of the sandbox, the variable of the user's shell that gives its value.
    pub from_shell: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Keys {
    image: Option<Text>,
    model: Option<Text>,
    agent: Option<Agent>,
    network: Option<Hosts>,
    env: Variables,
    mounts: Texts,
    bring: Bring,
    setup: Option<Text>,
    check: Option<Text>,
    mcp: Option<Text>,
    prepare: Option<PrepareKeys>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table: write [prepare], with `run` and `inputs` under it")]
struct PrepareKeys {
    run: Text,
    #[serde(default)]
    inputs: Texts,
}

impl ProjectFile {
    /// That of the working tree at `root`, if it has one. Without `follows_link`, a symlink is refused.
    pub fn read(root: &Path, follows_link: bool) -> Result<Option<Self>, String> {
        let path = root.join(FILE_NAME);
        let unreadable = |cause| format!("cannot read {FILE_NAME}: {cause}");
        match if follows_link { fs::metadata(&path) } else { fs::symlink_metadata(&path) } {
            Err(cause) if cause.kind() == ErrorKind::NotFound && !path.is_symlink() => return Ok(None),
            Ok(status) if !status.is_file() => return Err(format!("{FILE_NAME} must be a regular file")),
            status => status.map_err(unreadable)?,
        };
        let mut bytes = Vec::new();
        File::open(path).and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)).map_err(unreadable)?;
        if bytes.len() as u64 > FILE_BYTES_MAX {
            return Err(format!("{FILE_NAME} is over {} KiB: move long commands into scripts", FILE_BYTES_MAX >> 10));
        }
        let text = str::from_utf8(&bytes);
        Self::parse(text.map_err(|error| at(&bytes, error.valid_up_to(), "it is not UTF-8 text: save it as UTF-8"))?)
            .map(Some)
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let keys: Keys = toml::from_str(&text).map_err(|error| {
            let cause = error.message().trim();
            // TOML gives a key to the last table above it, which is easily overlooked.
            let is_misplaced = cause.starts_with("unknown field") && cause.ends_with("`run` or `inputs`");
            let advice = if is_misplaced { ". Other keys go above [prepare]" } else { "" };
            at(text.as_bytes(), error.span().map_or(0, |span| span.start), &format!("{cause}{advice}"))
        })?;
        let text = |text: Option<Text>| text.map(|text| text.0);
        let mut file = Self {
            image: text(keys.image),
            network: keys.network.map(|hosts| hosts.0),
            env: BTreeMap::new(),
            setup: text(keys.setup),
            check: text(keys.check),
            prepare: keys.prepare.map(|prepare| Prepare::new(prepare.run.0, prepare.inputs.0)),
            brings_nothing: keys.bring.nothing,
            outside: Outside {
                agent: keys.agent.map(|agent| agent.0).filter(|agent| agent != "coder"),
                model: text(keys.model),
                mounts: keys.mounts.0,
                bring: keys.bring.paths,
                mcp: text(keys.mcp),
                from_shell: BTreeMap::new(),
            },
        };
        for (name, variable) in keys.env.0 {
            match variable {
                Variable::Value(value) => file.env.insert(name, value),
                Variable::FromShell(source) => file.outside.from_shell.insert(name, source),
            };
        }
        Ok(file)
    }

    /// Gives `start` what it leaves out, but for the image and all that is outside.
    pub fn fill(&self, start: &mut Start) {
        for (name, value) in &self.env {
            start.env.get_or_insert_default().entry(name.clone()).or_insert_with(|| value.clone());
        }
        start.network = start.network.take().or_else(|| self.network.clone());
        start.setup = start.setup.take().or_else(|| self.setup.clone());
        start.check = start.check.take().or_else(|| self.check.clone());
        start.prepare = start.prepare.take().or_else(|| self.prepare.clone());
    }
}

impl Outside {
    /// What it has, in words that a sentence can list.
    pub fn keys(&self) -> Vec<&'static str> {
        let keys = [
            ("`agent`", self.agent.is_some()),
            ("`model`", self.model.is_some()),
            ("`mounts`", !self.mounts.is_empty()),
            ("`bring`", !self.bring.is_empty()),
            ("`mcp`", self.mcp.is_some()),
            ("variables from the shell", !self.from_shell.is_empty()),
        ];
        keys.into_iter().filter_map(|(key, is_set)| is_set.then_some(key)).collect()
    }
}

fn at(text: &[u8], offset: usize, cause: &str) -> String {
    let line = text.iter().take(offset).filter(|&&byte| byte == b'\n').count() + 1;
    format!("{FILE_NAME}, line {line}: {cause}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_the_same_however_it_was_saved_or_spelled() {
        let clean = "agent = 'codex'\nnetwork = ['a.org', 'b.org']\nsetup = \"\"\"\none\ntwo\"\"\"\nenv = ['A=1', 'B']\nbring = ['x']\n";
        let other = "\u{feff}agent = ' Codex '\r\nnetwork = 'A.org, b.org'\r\nsetup = \"\"\"\r\none\r\ntwo\r\n\"\"\"\r\nbring = 'x'\r\n[env]\r\nA = 1\r\nB = { from = 'B' }";
        let file = ProjectFile::parse(clean).unwrap();
        assert_eq!(file.setup.as_deref(), Some("one\ntwo"));
        assert_eq!(file.outside.keys(), ["`agent`", "`bring`", "variables from the shell"]);
        assert_eq!(ProjectFile::parse(other), Ok(file));
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        let cases = [
            ("\ncheck = pytest", "line 2: "),
            ("\n\nchek = 'x'", "line 3: unknown field `chek`"),
            ("image = 'a'\nagent = 'hal'", "line 2: write coder, codex"),
            ("\nnetwork = 'host'", "line 2: write public, none"),
            ("\ncheck = ' '", "line 2: it is empty"),
            ("\nprepare = 'make'", "write [prepare]"),
            (
                "[prepare]\nrun = 'x'\ncheck = 'y'",
                "line 3: unknown field `check`, expected `run` or `inputs`. Other keys go above",
            ),
            ("[env]\nA = '1'\nB = [1]", "B must be"),
            ("\nmounts = [1]", "line 2: write a string"),
        ];
        for (text, expected) in cases {
            let error = ProjectFile::parse(text).unwrap_err();
            assert!(error.contains(expected), "{text:?}: {error}");
        }
    }

    #[test]
    fn a_request_overrides_it_and_gets_nothing_from_outside() {
        let file =
            ProjectFile::parse("model = 'm'\ncheck = 'c'\nsetup = 's'\nenv = ['A=file', 'B=file', 'KEY']").unwrap();
        let mut start = Start::new("go");
        start.check = Some("own".into());
        start.env = Some([("A".into(), "own".into())].into());
        file.fill(&mut start);
        let expected =
            serde_json::json!({"task": "go", "env": {"A": "own", "B": "file"}, "setup": "s", "check": "own"});
        assert_eq!(serde_json::json!(start), expected);
    }
}
