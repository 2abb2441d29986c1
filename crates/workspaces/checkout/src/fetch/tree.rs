//! Stores the agent's working tree in the user's repository, as `git add` would there.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use super::Error;
use super::delivery::{Delivery, Entry, Part};
use crate::apply::Mode;
use crate::git::{self, as_path};
use crate::repository::{Repository, filters_of};

/// Off for the temporary index, which is whole and has only the changed files on the disk.
const DISABLED: [&str; 5] =
    ["core.sparseCheckout", "index.sparse", "core.splitIndex", "core.untrackedCache", "core.safecrlf"];

/// Returns the tree's id. `gitlinks` are the submodules directly inside, by their prefixes, with their commits.
pub fn write(
    repository: &Repository,
    delivery: &Delivery,
    part: &Part,
    gitlinks: &[(&[u8], String)],
) -> Result<String, Error> {
    let tree = delivery.tree_of(part);
    let git = |subcommand| {
        let mut git = repository.config.git(&tree, subcommand);
        git.env("GIT_DIR", &repository.git_dir).env("GIT_WORK_TREE", &tree);
        git.env("GIT_INDEX_FILE", delivery.spare(part, "index"));
        for key in DISABLED {
            git::set(&mut git, key, "false");
        }
        // The delivery has the modes that are to be committed.
        git::set(&mut git, "core.fileMode", "true");
        // A hook's path may be relative, and would then be the agent's.
        git::set(&mut git, "core.hooksPath", "/dev/null");
        git
    };
    let update = |options: &[&str], records: Vec<Vec<u8>>| {
        let input = git::input_of(records.iter().map(Vec::as_slice))?;
        git::run(git("update-index").args(["--add", "--replace", "-z"]).args(options).stdin(input)).map(drop)
    };
    git::run(git("read-tree").arg(part.start.as_deref().unwrap_or("--empty")))?;
    let gone = part.files.iter().filter(|(_, entry)| matches!(entry, Entry::Gone));
    update(&["--force-remove", "--stdin"], gone.map(|(path, _)| path.clone()).collect())?;

    let record = |mode: &str, id: &str, path: &[u8]| [format!("{mode} {id}\t").as_bytes(), path].concat();
    let is_own = |path: &[u8]| gitlinks.iter().all(|(prefix, _)| !path.starts_with(&prefix[part.prefix.len()..]));
    let files = || part.files.iter().filter(|(path, _)| is_own(path));
    let mut links = Vec::new();
    for (path, entry) in files() {
        if let Entry::Symlink(target) = entry {
            let id = git::text(repository.git("hash-object").args(["-w", "--stdin"]).stdin(git::input(target)?))?;
            links.push(record("120000", &id, path));
        }
    }
    for (prefix, commit) in gitlinks {
        links.push(record("160000", commit, &prefix[part.prefix.len()..prefix.len() - 1]));
    }
    // Before the attributes are read, since git takes a link in the index for a `.gitattributes` too.
    update(&["--index-info"], links)?;

    let regular = files().filter(|(_, entry)| matches!(entry, Entry::File(_))).map(|(path, _)| &path[..]);
    // The user's attributes count too, so that the agent cannot take a file out from behind its filter.
    let mut filters = BTreeMap::from_iter(filters_of(repository.git("check-attr"), regular.clone())?);
    // LFS hides nothing.
    filters.retain(|_, name| name != crate::lfs::FILTER);
    filters.extend(filters_of(git("check-attr"), regular)?);
    let mut plain = Vec::new();
    let mut filtered = Vec::new();
    for (path, entry) in files() {
        match (entry, filters.get(path)) {
            (Entry::Gone | Entry::Symlink(_), _) => {}
            (Entry::File(_), None) => plain.push(path.clone()),
            (Entry::File(mode), Some(filter)) => {
                let id = store_filtered(repository, delivery, part, path, filter)?;
                filtered.push(record(if *mode == Mode::Executable { "100755" } else { "100644" }, &id, path));
            }
        }
    }
    // A file may have taken the place of a folder, or of a submodule.
    update(&["--index-info"], filtered)?;
    update(&["--stdin"], plain)?;
    Ok(git::text(git("write-tree").args(repository.is_partial().then_some("--missing-ok")))?)
}

/// The filter runs in the user's tree, where a script that it names is theirs and not the agent's.
fn store_filtered(
    repository: &Repository,
    delivery: &Delivery,
    part: &Part,
    path: &[u8],
    filter: &str,
) -> Result<String, Error> {
    if delivery.is_of_clone
        && filter != crate::lfs::FILTER
        && let Some(id) = find_stored(repository, delivery, part, path, filter)?
    {
        return Ok(id);
    }
    let is_set = |key| {
        git::ask(repository.git("config").args(["--get", &format!("filter.{filter}.{key}")])).map(|it| it.is_some())
    };
    let cleans = is_set("clean")? || is_set("process")?;
    if !cleans && !is_set("smudge")? {
        return Err(Error::NoFilter { path: as_path(&repository.outer_path(path)).into(), filter: filter.into() });
    }
    let attributes = delivery.spare(part, "attributes");
    fs::write(&attributes, format!("* filter={filter}\n")).map_err(crate::Error::scratch(&attributes))?;
    let mut git = repository.git("hash-object");
    git::set(git::set(&mut git, "core.attributesFile", attributes), "core.safecrlf", "false");
    if cleans {
        // Otherwise git would store the file unfiltered when the filter fails.
        git::set(&mut git, &format!("filter.{filter}.required"), "true");
    }
    git.args(["-w", "--path"]).arg(OsStr::from_bytes(path)).arg("--").arg(delivery.tree_of(part).join(as_path(path)));
    Ok(git::text(&mut git)?)
}

/// For a clone's file: its blob, if it is one that the start has behind that filter. `None` for a file that is new.
fn find_stored(
    repository: &Repository,
    delivery: &Delivery,
    part: &Part,
    path: &[u8],
    filter: &str,
) -> Result<Option<String>, Error> {
    let Some(start) = &part.start else { return Ok(None) };
    let file = delivery.tree_of(part).join(as_path(path));
    let id = git::text(repository.git("hash-object").args(["--no-filters", "--"]).arg(file))?;
    let listed = git::run(repository.git("ls-tree").args(["-r", "-z", start]))?.stdout;
    let entries = git::records(&listed)
        .filter_map(|record| Some(record.split_at(record.iter().position(|&it| it == b'\t')? + 1)));
    let entries: Vec<_> = entries.collect();
    let same = entries.iter().filter(|(head, _)| head.trim_ascii().ends_with(id.as_bytes())).map(|(_, path)| *path);
    if filters_of(repository.git("check-attr"), same)?.iter().any(|(_, name)| name == filter) {
        Ok(Some(id))
    } else if entries.into_iter().any(|(_, other)| other == path) {
        Err(Error::EditedUnfiltered { path: as_path(&repository.outer_path(path)).into(), filter: filter.into() })
    } else {
        Ok(None)
    }
}
