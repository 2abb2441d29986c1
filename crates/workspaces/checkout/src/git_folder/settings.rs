//! The settings, ignore rules and attributes that come along.
//!
//! Only settings on a list do, since any other may hold a credential or name a program that the sandbox lacks.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::git::{self, Config, as_path};
use crate::repository::Repository;
use crate::{Author, Error};

/// Those that decide what git takes a file to be, and what it says has changed.
const COPIED: [&str; 18] = [
    "core.autocrlf",
    "core.checkroundtripencoding",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.quotepath",
    "core.safecrlf",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "core.whitespace",
    "diff.algorithm",
    "diff.ignoresubmodules",
    "diff.renames",
    "merge.renormalize",
    "status.renames",
    "status.showuntrackedfiles",
    "submodule.active",
];

/// The user's are in a file of their own, which a sync replaces.
const USERS_FILE: &str = "towline/config";
const ATTRIBUTES_FILE: &str = "towline/attributes";

#[derive(Default)]
pub struct Settings {
    /// The content of [`USERS_FILE`].
    text: String,
    /// Rules and attributes, by their names in the git folder.
    pub files: Vec<(&'static str, Vec<u8>)>,
    /// The user's `filter.NAME.KEY`, by name and key.
    pub filters: BTreeMap<String, BTreeMap<String, String>>,
    pub ignores_case: bool,
}

/// The content of `config`. With `origin`, it has that remote, and a bare `git push` sends the current branch there.
pub fn own_file(repository: &Repository, origin: Option<&str>) -> Result<String, Error> {
    let format = repository.object_format()?;
    let mut extensions = Vec::from_iter((format != "sha1").then(|| line("extensions.objectformat", &format)));
    // No such remote may be configured, but `fsck` and `gc` accept absent objects only when one is named.
    extensions.extend(repository.is_partial().then(|| line("extensions.partialclone", "origin")));
    let version = u8::from(!extensions.is_empty());
    let mut text = format!("[core]\n\trepositoryformatversion = {version}\n\tbare = false\n") + &extensions.concat();
    text += &line("include.path", USERS_FILE);
    if let Some(url) = origin {
        text += &line("remote.origin.url", url);
        text +=
            "\tfetch = +refs/heads/*:refs/remotes/origin/*\n[push]\n\tdefault = current\n\tautoSetupRemote = true\n";
    }
    Ok(text)
}

fn line(key: &str, value: &str) -> String {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
    let (section, name) = key.rsplit_once('.').expect("a key has a section");
    let section = section.split_once('.').map_or(section.into(), |(section, sub)| format!("{section} {}", quoted(sub)));
    format!("[{section}]\n\t{name} = {}\n", quoted(value))
}

impl Settings {
    /// `author` is for a clone, which has no user.
    pub fn read(repository: &Repository, author: Option<&Author>) -> Result<Self, Error> {
        let mut settings = Self::default();
        let author = match repository.config {
            Config::Users => {
                settings.copy(repository)?;
                settings.copy_rules(repository)?;
                Author::at(&repository.root)
            }
            Config::Empty => {
                settings.set("submodule.active", ".");
                author.cloned()
            }
        };
        if let Some(Author { name, email }) = author {
            settings.set("user.name", &name);
            settings.set("user.email", &email);
        }
        Ok(settings)
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.text += &line(key, value);
    }

    pub fn into_files(mut self) -> Vec<(&'static str, Vec<u8>)> {
        self.files.push((USERS_FILE, self.text.into()));
        self.files
    }

    fn copy(&mut self, repository: &Repository) -> Result<(), Error> {
        let all = git::run(repository.git("config").args(["--list", "-z"]))?.stdout;
        let all = String::from_utf8_lossy(&all);
        let all: Vec<_> = all.split_terminator('\0').map(|it| it.split_once('\n').unwrap_or((it, "true"))).collect();
        for &(key, value) in &all {
            let named = key.split_once('.').and_then(|(section, rest)| Some((section, rest.rsplit_once('.')?)));
            match named {
                Some(("filter", (name, key))) => {
                    self.filters.entry(name.into()).or_default().insert(key.into(), value.into());
                }
                Some(("submodule", (_, "active" | "ignore"))) => self.set(key, value),
                // An address makes a submodule active, and may have a password in it.
                Some(("submodule", (name, "url"))) => {
                    let active = format!("submodule.{name}.active");
                    if all.iter().all(|(key, _)| *key != active) {
                        self.set(&active, "true");
                    }
                }
                _ if COPIED.contains(&key) => self.set(key, value),
                _ => {}
            }
            if key == "core.ignorecase" {
                self.ignores_case = matches!(value.to_ascii_lowercase().as_str(), "true" | "yes" | "on" | "1");
            }
        }
        Ok(())
    }

    fn copy_rules(&mut self, repository: &Repository) -> Result<(), Error> {
        let personal = |key, name| {
            let folder = env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
            let usual = folder.or_else(|| Some(Path::new(&env::var_os("HOME")?).join(".config")));
            // One that only lies in the tree may be a stranger's, and name any file of the user's.
            let global = || git::ask(repository.git("config").args(["--global", "--type=path", "--get", key]));
            let named = match repository.is_tracked {
                true => repository.path_setting(key)?,
                false => global().ok().flatten().map(|path| as_path(&path).into()),
            };
            let path = named.or_else(|| Some(usual?.join("git").join(name)));
            Ok(path.map(|path| repository.root.join(path)))
        };
        // Before 2.42 git does not say where the system's are.
        let system = match git::ask(repository.git("var").arg("GIT_ATTR_SYSTEM")) {
            Ok(path) => path.map(|path| as_path(&path).to_owned()),
            Err(_) => Some("/etc/gitattributes".into()),
        };
        let inside = |folder: &Path, name| {
            let path = folder.canonicalize().ok()?.join(name);
            (repository.is_tracked || path.canonicalize().is_ok_and(|real| real == path)).then_some(path)
        };
        let shared = |name| inside(&repository.common, name);
        // In each, a later file has the last word, as it has in git.
        let sources = [
            ("info/exclude", [personal("core.excludesFile", "ignore")?, shared("info/exclude")]),
            (ATTRIBUTES_FILE, [system, personal("core.attributesFile", "attributes")?]),
            ("info/attributes", [shared("info/attributes"), None]),
            ("info/sparse-checkout", [inside(&repository.git_dir, "info/sparse-checkout"), None]),
        ];
        for (name, paths) in sources {
            // Git too goes on without one that it cannot read.
            let texts = paths.iter().flatten().filter_map(|path| fs::read(path).ok());
            let texts = texts.map(|text| [text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text), b"\n"].concat());
            let content = texts.collect::<Vec<_>>().concat();
            if !content.is_empty() {
                self.files.push((name, content));
            }
        }
        if self.files.iter().any(|(name, _)| *name == ATTRIBUTES_FILE) {
            self.set("core.attributesFile", &format!(".git/{ATTRIBUTES_FILE}"));
        }
        Ok(())
    }
}
