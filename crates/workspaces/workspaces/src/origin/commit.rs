//! Makes the commit that a pull request ends in: the agent's start with exactly its work, on top of its own commits.
//!
//! `git add -A` would also take what the set-up command made, and leave only a link to a repository that the agent made.

use std::collections::{BTreeMap, BTreeSet};

use towline_checkout::description::is_id;
use towline_checkout::lfs::{self, Pointer};
use towline_link::Link;
use towline_refusal::{Result, invalid};
use towline_versions::work::{Outline, Replaced};

use crate::git::{self, Git, SpareIndex};
use crate::name_files;

/// Returns a commit with the work, which is HEAD if that has it. No ref is moved. `None` if there is no commit and no work.
pub(super) async fn commit(link: &Link, work: &Outline, message: &str) -> Result<Option<String>> {
    let git = Git::at(link, b"");
    let unmerged = git.unmerged().await?;
    if !unmerged.is_empty() {
        let paths = name_files(&unmerged);
        return Err(invalid(format!(
            "nothing was pushed, since {paths} is in conflict: have the agent resolve and `git add` it"
        )));
    }
    let start = work.start.repositories[0].commit.as_deref();
    let head = git.commit_at("HEAD").await?;
    let submodules = submodules(link, &git, work, start, head.as_deref()).await?;
    let is_own = |path: &&Vec<u8>| !submodules.keys().any(|folder| is_inside(path, folder));
    let gitlink = |(folder, commit): (&Vec<u8>, &Option<String>)| {
        let absent = || format!("0 {}\t", "0".repeat(head.as_ref().map_or(40, String::len)));
        [commit.as_ref().map_or_else(absent, |commit| format!("160000 {commit}\t")).as_bytes(), folder].concat()
    };
    let replaced: BTreeSet<_> = work.replaced.iter().map(|file| &file.path).collect();
    let mut stored = Vec::new();
    for file in &work.replaced {
        if is_own(&&file.path) {
            stored.push(store(&git, file).await?);
        }
    }
    let updates = [
        (&["--force-remove", "--stdin"][..], git::input(work.gone.iter().filter(is_own))),
        (&["--index-info"], git::input(submodules.iter().map(gitlink))),
        (&["--stdin"], git::input(work.present.iter().filter(is_own).filter(|path| !replaced.contains(path)))),
        (&["--index-info"], git::input(stored)),
    ];
    let spare = SpareIndex::of(&git);
    let written = async {
        spare.git.run(&["read-tree", start.unwrap_or("--empty")], b"").await?;
        for (options, input) in updates {
            spare.git.run(&[&["update-index", "--add", "--replace", "-z"], options].concat(), &input).await?;
        }
        spare.git.text(&["write-tree"]).await
    };
    let tree = written.await;
    spare.remove().await?;
    let tree = tree?;

    let mut parents = Vec::from_iter(head.clone());
    parents.extend(git.commit_at("MERGE_HEAD").await?);
    if let Some(start) = start {
        let mut is_included = false;
        for parent in &parents {
            is_included |= git.is_ancestor(start, parent).await?;
        }
        parents.extend((!is_included).then(|| start.into()));
    }
    match &parents[..] {
        [] if work.present.is_empty() => return Ok(None),
        [only] if git.text(&["rev-parse", &format!("{only}^{{tree}}")]).await? == tree => {
            return Ok(Some(only.clone()));
        }
        _ => {}
    }
    let parents = parents.iter().flat_map(|parent| ["-p", parent]);
    git.text(&["commit-tree", &tree, "-m", message].into_iter().chain(parents).collect::<Vec<_>>()).await.map(Some)
}

/// Stores a file through its filters, and returns its record for `update-index --index-info`.
async fn store(git: &Git<'_>, Replaced { path, mode, content }: &Replaced) -> Result<Vec<u8>> {
    let filters =
        if *mode == "120000" { "--no-filters".into() } else { format!("--path={}", String::from_utf8_lossy(path)) };
    let id = git.run(&["hash-object", "-w", "--stdin", &filters], content).await?;
    Ok([mode.as_bytes(), b" ", id.trim_ascii(), b"\t", path].concat())
}

fn is_inside(path: &[u8], folder: &[u8]) -> bool {
    matches!(path.strip_prefix(folder), Some([b'/', ..]))
}

/// The commit that each submodule is to be at, by its folder. `None` for one that the agent has removed.
async fn submodules(
    link: &Link,
    git: &Git<'_>,
    work: &Outline,
    start: Option<&str>,
    head: Option<&str>,
) -> Result<BTreeMap<Vec<u8>, Option<String>>> {
    let mut folders = BTreeSet::new();
    for source in
        start.map(|start| format!("--blob={start}:.gitmodules")).into_iter().chain(["--file=.gitmodules".into()])
    {
        let listed =
            git.try_run(&["config", &source, "-z", "--get-regexp", r"^submodule\..*\.path$"], b"").await?.output;
        folders
            .extend(git::records(&listed).filter_map(|it| it.splitn(2, |&byte| byte == b'\n').nth(1)).map(Vec::from));
    }
    let mut submodules = BTreeMap::new();
    for folder in folders {
        let name = String::from_utf8_lossy(&folder).into_owned();
        let is_present = work.present.iter().any(|path| is_inside(path, &folder));
        let staged = git.text(&["ls-files", "--stage", "--", &name]).await?;
        let staged = staged.strip_prefix("160000 ").and_then(|rest| rest.split(' ').next()).map(String::from);
        let listed = match start {
            Some(start) => git.text(&["ls-tree", start, "--", &name]).await?,
            None => String::new(),
        };
        if staged.is_none() && !listed.starts_with("160000 ") {
            // `.gitmodules` has a leftover.
            continue;
        }
        if !is_present && (staged.is_none() || !work.gone.iter().any(|path| is_inside(path, &folder))) {
            // A merge may have moved it, though its files were left alone.
            submodules.extend(head.map(|_| (folder, staged)));
            continue;
        }
        let inner = Git::at(link, &[&folder[..], b"/"].concat());
        let commit = inner.commit_at("HEAD").await?;
        if commit.is_none() && staged.is_none() {
            // It has become plain files.
            continue;
        }
        let is_clean = inner.ask(&["status", "--porcelain"]).await?.is_some_and(|changes| changes.is_empty());
        let unpublished = inner.ask(&["rev-list", "-n1", "HEAD", "--not", "--remotes"]).await?;
        if !is_clean || unpublished.is_none_or(|commits| !commits.is_empty()) {
            return Err(invalid(format!(
                "nothing was pushed, since the agent has changed files in the submodule {name}, which belong to another \
                 repository: take its work with `towline fetch` or `towline apply`, or have it undo those changes"
            )));
        }
        submodules.insert(folder, commit);
    }
    Ok(submodules)
}

/// Refuses new commits that have a file without its filter, and returns the LFS objects that they point to.
/// `range` selects them, as for `git log`.
pub(super) async fn check_filters(git: &Git<'_>, range: &[&str]) -> Result<Vec<Pointer>> {
    let log = ["log", "--format=", "--raw", "--no-abbrev", "--root", "-c", "-z", "-M100%", "--diff-filter=AMT"];
    let listed = git.run(&[&log, range].concat(), b"").await?;
    let fields: Vec<_> = git::records(&listed).collect();
    let mut blobs = BTreeMap::<_, BTreeSet<_>>::new();
    for [change, path] in fields.as_chunks().0 {
        // A mode for each parent and for the commit, then their ids in the same order, then a letter for each parent.
        let words: Vec<_> = change.split(|&byte| byte == b' ').collect();
        let sides = words.len() / 2;
        if sides > 0 && words[sides - 1].starts_with(b"100") && is_id(words[2 * sides - 1]) {
            blobs.entry(*path).or_default().insert(String::from_utf8_lossy(words[2 * sides - 1]));
        }
    }
    let attributes = git.run(&["check-attr", "-z", "--stdin", "filter"], &git::input(blobs.keys())).await?;
    let attributes: Vec<_> = attributes.split(|&byte| byte == 0).collect();
    let mut pointers = BTreeSet::new();
    for [path, _, filter] in attributes.as_chunks().0 {
        let filter = String::from_utf8_lossy(filter);
        let shown = String::from_utf8_lossy(path);
        match &*filter {
            "unspecified" | "unset" | "set" => {}
            lfs::FILTER => {
                for id in blobs.get(path).into_iter().flatten() {
                    let size: u64 = git.text(&["cat-file", "-s", id]).await?.parse().unwrap_or(u64::MAX);
                    let small = if size < lfs::POINTER_BYTES_MAX {
                        git.run(&["cat-file", "blob", id], b"").await?
                    } else {
                        Vec::new()
                    };
                    match Pointer::parse(&small) {
                        Some(pointer) => drop(pointers.insert(pointer)),
                        None if size == 0 => {}
                        None => {
                            return Err(invalid(format!(
                                "nothing was pushed, since a commit has {shown} whole, and it belongs in Git LFS: have the \
                                 agent take that commit back"
                            )));
                        }
                    }
                }
            }
            _ => {
                return Err(invalid(format!(
                    "nothing was pushed, since {shown} is behind git's filter `{filter}`, which does not run in the \
                     sandbox: take the work with `towline fetch` or `towline apply` where it does"
                )));
            }
        }
    }
    Ok(pointers.into_iter().collect())
}
