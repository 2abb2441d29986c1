//! Takes the agent's commits into the user's repository, checked as a stranger's are.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::Error;
use super::delivery::{Delivery, Part};
use crate::description::id;
use crate::git::{self, Config};
use crate::lfs::{self, Pointer};
use crate::repository::{Repository, read_if_present};

/// How many folders deep LFS keeps its objects, below `objects`.
const LFS_DEPTH: usize = 2;

/// The commit that the agent's HEAD names, if any. It is read from the files, since the objects may be elsewhere.
pub fn head(delivery: &Delivery, part: &Part) -> Result<Option<String>, crate::Error> {
    let git_dir = delivery.git_dir_of(part);
    let head = read_if_present(&git_dir.join("HEAD"))?.unwrap_or_default();
    let Some(branch) = head.trim_ascii().strip_prefix(b"ref: ") else { return Ok(id(head.trim_ascii())) };
    if let Some(loose) = crate::records::inside(branch).ok().and_then(|name| fs::read(git_dir.join(name)).ok()) {
        return Ok(id(loose.trim_ascii()));
    }
    let packed = read_if_present(&git_dir.join("packed-refs"))?.unwrap_or_default();
    Ok(packed.split(|&byte| byte == b'\n').find_map(|line| id(line.strip_suffix(branch)?.strip_suffix(b" ")?)))
}

/// Returns the parents for a commit of the agent's working tree: its HEAD, what it is merging, and its start, unless one
/// of the others has that in its history.
pub fn receive(
    repository: &Repository,
    delivery: &Delivery,
    part: &Part,
    head: Option<String>,
) -> Result<Vec<String>, Error> {
    let git_dir = delivery.git_dir_of(part);
    let merging = read_if_present(&git_dir.join("MERGE_HEAD"))?.unwrap_or_default();
    let mut parents: Vec<_> = head.into_iter().chain(merging.split(|&byte| byte == b'\n').filter_map(id)).collect();
    let wanted: String = parents.iter().chain(&part.start).map(|id| format!("{id}\n")).collect();
    // Even a commit that is here is not yet known to be whole: an earlier fetch may have refused it.
    if check_connected(repository, &wanted).is_err() {
        let pack = delivery.spare(part, "wanted.pack");
        make_pack(repository, &git_dir, &wanted, &pack)?;
        let damaged = |error: crate::Error| Error::Damaged(error.to_string());
        git::run(repository.git("index-pack").arg("--fsck-objects").arg(&pack)).map_err(damaged)?;
        let checked = File::open(&pack).map_err(crate::Error::scratch(&git_dir))?;
        git::run(repository.git("index-pack").arg("--stdin").stdin(checked))?;
        check_connected(repository, &wanted).map_err(|error| Error::Incomplete(error.to_string()))?;
    }
    let objects = git_dir.join("lfs/objects");
    if objects.exists() {
        copy_lfs(&objects, LFS_DEPTH, &lfs::storage(repository)?).map_err(crate::Error::scratch(&repository.common))?;
    }
    if let Some(start) = &part.start
        && !parents.iter().any(|parent| repository.is_ancestor(start, parent))
    {
        parents.retain(|parent| !repository.is_ancestor(parent, start));
        parents.push(start.clone());
    }
    Ok(parents)
}

/// Whether all that `wanted` leads to is here.
fn check_connected(repository: &Repository, wanted: &str) -> Result<(), crate::Error> {
    let mut walk = repository.git("rev-list");
    walk.args(["--objects", "--quiet", "--stdin", "--not", "--all"]);
    walk.args(repository.is_partial().then_some("--exclude-promisor-objects"));
    let commits = wanted.replace('\n', "^{commit}\n");
    git::run(walk.stdin(git::input(commits.as_bytes())?)).map(drop)
}

/// Packs what `wanted` adds to the user's branches. The agent's git folder gets our settings, and borrows the user's objects.
fn make_pack(repository: &Repository, git_dir: &Path, wanted: &str, pack: &Path) -> Result<(), Error> {
    let format = repository.object_format()?;
    let shallow = [git_dir, &repository.common].map(|folder| fs::read(folder.join("shallow")).unwrap_or_default());
    let files = [
        ("HEAD", b"ref: refs/heads/none\n".to_vec()),
        ("config", format!("[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {format}\n").into()),
        ("objects/info/alternates", repository.alternate().into()),
        ("shallow", shallow.concat()),
    ];
    for (name, content) in files {
        fs::write(git_dir.join(name), content).map_err(crate::Error::scratch(git_dir))?;
    }
    let known = git::run(repository.git("for-each-ref").arg("--format=^%(objectname)"))?.stdout;
    let head = repository.resolve("HEAD")?.map(|head| format!("^{head}\n")).unwrap_or_default();
    let lines = git::input(&[wanted.as_bytes(), head.as_bytes(), &known].concat())?;
    let out = File::create(pack).map_err(crate::Error::scratch(git_dir))?;
    let mut packer = Config::Empty.git(git_dir, "pack-objects");
    packer.env("GIT_DIR", ".");
    // What is missing shows afterwards, in a partial clone and in any other alike.
    packer.args(["--quiet", "--revs", "--stdout", "--delta-base-offset", "--missing=allow-any"]);
    git::run(packer.stdin(lines).stdout(out)).map(drop).map_err(|error| Error::Incomplete(error.to_string()))
}

/// Stores each object under the name that its content has, whatever the agent has called it.
fn copy_lfs(folder: &Path, depth: usize, storage: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if depth > 0 {
            copy_lfs(&path, depth - 1, storage)?;
            continue;
        }
        let target = storage.join(Pointer::to_file(&path)?.path());
        if let Some(parent) = target.parent().filter(|_| !target.exists()) {
            fs::create_dir_all(parent)?;
            let copy = tempfile::NamedTempFile::new_in(parent)?;
            fs::copy(&path, &copy)?;
            copy.persist(&target)?;
        }
    }
    Ok(())
}
