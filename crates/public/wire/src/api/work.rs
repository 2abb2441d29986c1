//! An agent's work: what has changed, and whether that has left its sandbox.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Agent, Refusal, Slug};

/// Which changes a diff shows. The default is all of the agent's work.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiffQuery {
    /// A checkpoint. None: the start.
    pub from: Option<u64>,
    /// A checkpoint. None: now.
    pub to: Option<u64>,
    /// Files, folders or globs, from `/workspace`. Empty: all.
    pub paths: Vec<String>,
    /// Whether a moved file is shown as a rename. None: only if `from` or `to` is given.
    pub renames: Option<bool>,
}

impl DiffQuery {
    pub fn between(from: u64, to: u64) -> Self {
        Self { from: Some(from), to: Some(to), ..Self::default() }
    }

    pub fn finds_renames(&self) -> bool {
        self.renames.unwrap_or(self.from.is_some() || self.to.is_some())
    }

    /// The parameters of a URL's query, where `path` repeats.
    pub fn to_pairs(&self) -> Vec<(&'static str, String)> {
        let mut pairs = Vec::new();
        pairs.extend(self.from.map(|from| ("from", from.to_string())));
        pairs.extend(self.to.map(|to| ("to", to.to_string())));
        pairs.extend(self.renames.map(|renames| ("renames", renames.to_string())));
        pairs.extend(self.paths.iter().map(|path| ("path", path.clone())));
        pairs
    }

    /// The reverse of [`Self::to_pairs`]. An empty value is no value.
    pub fn from_pairs(pairs: impl IntoIterator<Item = (String, String)>) -> Result<Self, Refusal> {
        let mut query = Self::default();
        for (name, value) in pairs {
            let invalid = |expected| Slug::InvalidRequest.because(format!("`{name}` is {expected}, not {value:?}"));
            let number = || value.trim().parse().map_err(|_| invalid("the number of a checkpoint"));
            let is_repeated = match name.as_str() {
                "from" | "to" | "renames" | "path" if value.is_empty() => false,
                "from" => query.from.replace(number()?).is_some(),
                "to" => query.to.replace(number()?).is_some(),
                "renames" => {
                    let renames = value.trim().to_ascii_lowercase().parse().map_err(|_| invalid("true or false"))?;
                    query.renames.replace(renames).is_some()
                }
                "path" => {
                    query.paths.push(value);
                    false
                }
                _ => {
                    let message = format!("unknown parameter {name:?}: a diff takes from, to, path and renames");
                    return Err(Slug::InvalidRequest.because(message));
                }
            };
            if is_repeated {
                return Err(Slug::InvalidRequest.because(format!("`{name}` is given twice")));
            }
        }
        Ok(query)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Diffstat {
    pub files: Vec<FileStat>,
}

impl Diffstat {
    /// Lines, in all files.
    pub fn added(&self) -> u64 {
        self.files.iter().map(|file| file.added).sum()
    }

    pub fn removed(&self) -> u64 {
        self.files.iter().map(|file| file.removed).sum()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileStat {
    /// From `/workspace`.
    pub path: String,
    /// Where a renamed file was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old_path: Option<String>,
    /// Lines. Both counts are 0 for a binary file.
    pub added: u64,
    pub removed: u64,
    pub binary: bool,
}

/// The totals of a [`Diffstat`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    pub files: u64,
    /// Lines.
    pub added: u64,
    pub removed: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Delivered {
    /// It was merged into a working tree, or fetched as a branch.
    Applied,
    /// It is on the agent's branch on GitHub.
    Pushed,
}

impl std::fmt::Display for Delivered {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Says that all of an agent's work is in a working tree.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Applied {
    /// From the end of the versions that were applied.
    pub digest: String,
}

/// What a sync has done.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Synced {
    pub agent: Agent,
    /// The checkpoint that has the merged files. Left out: there was nothing new, and nothing was done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<u64>,
    /// How many files are new, changed or gone since the agent's start, or the sync before.
    pub changed_files: u64,
    /// The files that both sides have changed in ways that do not merge. The agent has been asked to resolve them.
    pub conflicts: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unsaved {
    /// Whether erasing the agent may lose work that was neither applied nor pushed.
    pub unsaved: bool,
    /// Why, as a sentence for the user.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[test]
fn a_diffs_query_is_read_back_or_refused_by_name() {
    let read = |pairs: &[(&str, &str)]| DiffQuery::from_pairs(pairs.iter().map(|&(a, b)| (a.into(), b.into())));
    let query =
        DiffQuery { paths: vec!["a b".into(), "*.rs".into()], renames: Some(false), ..DiffQuery::between(3, 0) };
    assert_eq!(DiffQuery::from_pairs(query.to_pairs().into_iter().map(|(a, b)| (a.into(), b))), Ok(query));
    assert_eq!(read(&[("from", ""), ("to", "")]), Ok(DiffQuery::default()));
    for wrong in [&[("from", "-1")][..], &[("renames", "2")], &[("to", "1"), ("to", "2")], &[("paths", "a")]] {
        assert!(read(wrong).unwrap_err().message.contains(wrong[0].0), "{wrong:?}");
    }
}
