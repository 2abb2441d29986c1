//! Makes git's filters work in a sandbox, which may have neither their programs nor their keys.
//!
//! Every filter there is `filter.sh`. It does the work of Git LFS itself. For any other filter it has the real contents of
//! the blobs that are checked out, and perhaps the user's commands.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::settings::Settings;
use crate::archive::Archive;
use crate::git::{self, Config, as_path};
use crate::listing::Listing;
use crate::repository::{Repository, filters_of};
use crate::status::Changed;
use crate::{Error, lfs};

const SCRIPT: &str = include_str!("filter.sh");

/// A command with one of these in it may hold a secret, or needs one. It stays behind.
const SECRET_WORDS: [&str; 10] = ["pass", "key", "secret", "token", "auth", "://", "crypt", "openssl", "gpg", "sops"];

/// What is percent-encoded in the name of a filter's folder.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// Git passes over a larger attributes file.
const ATTRIBUTES_BYTES_MAX: u64 = 100 << 20;

pub struct Filters<'a> {
    pub repository: &'a Repository,
    pub listing: &'a Listing,
    pub changed: &'a [Changed],
    pub scratch: &'a Path,
}

/// A blob that a checkout or a reset would bring back.
struct Blob {
    path: Vec<u8>,
    id: String,
    /// Whether the working file is what the filter makes of it.
    is_checked_out: bool,
}

impl Filters<'_> {
    /// Returns what the user and the model have to be told.
    pub fn append(&self, settings: &mut Settings, archive: &mut Archive<impl Write>) -> Result<Vec<String>, Error> {
        let is_clone = self.repository.config == Config::Empty;
        let mut names = self.named(settings);
        let mut blobs = if names.is_empty() { BTreeMap::new() } else { self.blobs()? };
        // So that the agent can put further files behind it.
        names.extend((is_clone || settings.filters.contains_key(lfs::FILTER)).then(|| lfs::FILTER.into()));
        if !names.is_empty() {
            archive.made(&self.repository.outer_path(".git/towline/filter"), SCRIPT.as_bytes())?;
        }
        let mut notes = Vec::new();
        for name in names {
            let folder = utf8_percent_encode(&name, ESCAPED).to_string();
            for way in ["clean", "smudge"] {
                let script = "\"$(git rev-parse --git-common-dir)/towline/filter\"";
                let command = format!("exec sh {script} {way} {} %f", folder.replace('%', "%%"));
                settings.set(&format!("filter.{name}.{way}"), &command);
            }
            settings.set(&format!("filter.{name}.required"), "true");

            let inside = |file: &str| self.repository.outer_path(format!(".git/towline/filters/{folder}/{file}"));
            let driver = settings.filters.get(&name).filter(|driver| driver.keys().any(|key| key != "required"));
            let driver = driver.filter(|_| self.repository.is_tracked);
            let blobs = blobs.remove(&name).unwrap_or_default();
            if name == lfs::FILTER {
                self.append_lfs(&blobs, archive)?;
                if driver.is_none() && !is_clone {
                    archive.made(&inside("unconfigured"), b"")?;
                }
                continue;
            }
            if driver.is_some() {
                self.append_contents(&blobs, &inside, archive)?;
            }
            match driver.ok_or("it is not set up").and_then(commands) {
                Ok(commands) => commands.iter().try_for_each(|(way, it)| archive.made(&inside(way), it.as_bytes()))?,
                Err(_) if blobs.is_empty() => {}
                Err(_) if is_clone => notes.push(format!(
                    "Git's filter `{name}` cannot run in the sandbox. Files behind it, such as {}, are as git stores them, \
                     and edits to them cannot be committed or pushed.",
                    as_path(&self.repository.outer_path(&blobs[0].path)).display()
                )),
                Err(reason) => notes.push(format!(
                    "Git's filter `{name}` cannot run in the sandbox, since {reason}. Files behind it, such as {}, can \
                     be edited there and applied, but not committed or pushed.",
                    as_path(&self.repository.outer_path(&blobs[0].path)).display()
                )),
            }
        }
        Ok(notes)
    }

    /// The filters that any attributes name.
    fn named(&self, settings: &Settings) -> BTreeSet<String> {
        let in_tree = self.listing.paths.iter().map(|path| as_path(&path[self.repository.prefix.len()..]));
        let in_tree = in_tree.filter(|path| path.as_os_str().as_bytes().ends_with(b".gitattributes"));
        let in_tree = in_tree.map(|path| self.repository.root.join(path));
        let is_read = |found: fs::Metadata| found.is_file() && found.len() < ATTRIBUTES_BYTES_MAX;
        let in_tree =
            in_tree.filter(|path| path.symlink_metadata().is_ok_and(is_read)).filter_map(|it| fs::read(it).ok());
        let others = settings.files.iter().filter(|(name, _)| name.ends_with("attributes")).map(|(_, it)| it.clone());
        let mut names = BTreeSet::new();
        for text in in_tree.chain(others) {
            let text = String::from_utf8_lossy(&text);
            let words = text.split_ascii_whitespace().filter_map(|word| word.strip_prefix("filter="));
            names.extend(words.filter(|name| !name.is_empty() && !name.contains('\0')).map(String::from));
        }
        names
    }

    /// Those of the index and of HEAD, by the name of their filter.
    fn blobs(&self) -> Result<BTreeMap<String, Vec<Blob>>, Error> {
        let edited: HashSet<_> = self.changed.iter().filter(|it| it.is_edited).map(|it| &it.path[..]).collect();
        let mut by_path = BTreeMap::<_, Vec<_>>::new();
        for (path, id) in self.listing.tracked_files() {
            by_path.entry(path).or_default().push((id, !edited.contains(path)));
        }
        for changed in self.changed {
            let ids = changed.ids.iter().filter(|id| id.iter().any(|&digit| digit != b'0'));
            by_path.entry(&changed.path).or_default().extend(ids.map(|id| (&id[..], false)));
        }
        let mut by_filter = BTreeMap::<_, Vec<_>>::new();
        for (path, name) in filters_of(self.repository.git("check-attr"), by_path.keys().copied())? {
            let blobs = by_path.get(&path[..]).into_iter().flatten().map(|&(id, is_checked_out)| Blob {
                path: path.clone(),
                id: String::from_utf8_lossy(id).into(),
                is_checked_out,
            });
            by_filter.entry(name).or_default().extend(blobs);
        }
        Ok(by_filter)
    }

    /// Adds the objects that the blobs point to, as far as the user has them.
    fn append_lfs(&self, blobs: &[Blob], archive: &mut Archive<impl Write>) -> Result<(), Error> {
        if blobs.is_empty() {
            return Ok(());
        }
        let storage = lfs::storage(self.repository)?;
        let pointers = lfs::pointers(self.repository, blobs.iter().map(|blob| blob.id.as_str()))?;
        for object in pointers.values().map(lfs::Pointer::path).collect::<BTreeSet<_>>() {
            if storage.join(&object).is_file() {
                archive.addressed(&self.repository.outer_path(format!(".git/lfs/{object}")), &storage.join(&object))?;
            }
        }
        Ok(())
    }

    /// Adds what the user's filter makes of each blob, and names one as a sample to try the user's commands on.
    fn append_contents(
        &self,
        blobs: &[Blob],
        inside: &dyn Fn(&str) -> Vec<u8>,
        archive: &mut Archive<impl Write>,
    ) -> Result<(), Error> {
        let mut added = HashSet::new();
        for blob in blobs {
            let mut real = self.repository.root.join(as_path(&blob.path));
            // A sparse checkout keeps some off the disk.
            if added.contains(&blob.id)
                || (blob.is_checked_out && !real.symlink_metadata().is_ok_and(|it| it.is_file()))
            {
                continue;
            }
            if !blob.is_checked_out {
                real = self.scratch.join("smudged");
                let mut smudge = self.repository.git("cat-file");
                smudge.args(["--filters", "--path"]).arg(OsStr::from_bytes(&blob.path)).arg(&blob.id);
                if git::run(smudge.stdout(File::create(&real).map_err(Error::scratch(self.scratch))?)).is_err() {
                    continue;
                }
            }
            let content = fs::read(&real).map_err(|cause| Error::unreadable(&real, cause))?;
            archive.made(&inside(&blob.id), &content)?;
            if added.is_empty() {
                archive.made(&inside("sample"), &[blob.id.as_bytes(), b" ", &blob.path, b"\n"].concat())?;
            }
            added.insert(&blob.id);
        }
        Ok(())
    }
}

/// A driver's two commands as scripts that take the path as their argument, or why they stay behind.
fn commands(driver: &BTreeMap<String, String>) -> Result<[(&'static str, String); 2], &'static str> {
    if driver.contains_key("process") && !driver.contains_key("clean") {
        return Err("it runs only as a long-lived process");
    }
    let scripts = ["clean", "smudge"].map(|way| {
        let command = driver.get(way).filter(|command| !command.is_empty()).map_or("cat", String::as_str);
        (way, command.split("%%").map(|part| part.replace("%f", "\"$1\"")).collect::<Vec<_>>().join("%"))
    });
    let is_secret = |script: &str| SECRET_WORDS.iter().any(|word| script.to_ascii_lowercase().contains(word));
    if scripts.iter().any(|(_, script)| is_secret(script)) {
        Err("its secrets stay on the user's machine")
    } else {
        Ok(scripts)
    }
}
