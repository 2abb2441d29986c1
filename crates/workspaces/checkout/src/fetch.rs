//! Brings an agent's work into a repository as a branch: its commits, and what is uncommitted as a last one.
//!
//! That last commit is made here, from the same files that `diff` shows and with the user's own filters. So the branch
//! ends in the work that was reviewed, whatever the sandbox's git holds.

mod delivery;
mod objects;
mod tree;

use std::fs;
use std::path::{Path, PathBuf};

use self::delivery::Part;
pub use self::delivery::{Delivery, is_git_data};
use crate::apply::{has_sync_markers, shares_history};
use crate::git::{self, as_path};
use crate::repository::{Repository, read_if_present};
use crate::{Author, Checkout};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "this repository shares no history with the agent's, so nothing was fetched: run this in the one that the \
         agent was started from"
    )]
    Unrelated,
    /// A delivery with the agent's whole history may mend it.
    #[error("the agent's history needs commits that this repository lacks, so nothing was fetched: {0}")]
    Incomplete(String),
    #[error(
        "the agent's objects do not pass git's checks, so nothing was fetched. Use `towline apply` for its files: {0}"
    )]
    Damaged(String),
    #[error("the agent has changed the submodule {}, which is not checked out here: run `git submodule update --init --recursive` first", .0.display())]
    NoSubmodule(PathBuf),
    #[error("{} is behind git's filter `{filter}`, which is not set up here, so it cannot be committed: set that up, or use `towline apply`", path.display())]
    NoFilter { path: PathBuf, filter: String },
    #[error("{} is behind git's filter `{filter}`, which did not run in the agent's clone, so its edit cannot be committed: have the agent undo it, or start one in this working tree", path.display())]
    EditedUnfiltered { path: PathBuf, filter: String },
    #[error("{branch} is checked out in {}, so it was not moved: run `git switch --detach` there first", worktree.display())]
    CheckedOut { branch: String, worktree: PathBuf },
    #[error("{branch} in {} has commits that are not the agent's, so it was not moved: keep them with `git branch -m {branch} NAME`, and fetch again", root.display())]
    Diverged { branch: String, root: PathBuf },
    #[error(transparent)]
    Git(#[from] crate::Error),
}

#[derive(Debug, Default)]
pub struct Fetched {
    /// Whether the branch was made or moved.
    pub has_moved: bool,
    /// How many commits it has since the agent's start, with the one of what was uncommitted.
    pub commits: u64,
    pub has_uncommitted: bool,
    /// The submodules that have got a branch of the same name.
    pub submodules: Vec<PathBuf>,
    /// The submodules of which the branch has only the commit's id, though the agent has files in them.
    pub left_out: Vec<PathBuf>,
    /// The files in which the agent has left the markers of a sync's conflict.
    pub unresolved: Vec<PathBuf>,
}

/// A branch that is ready to be moved.
struct Move {
    repository: Repository,
    from: Option<String>,
    to: String,
}

impl Checkout {
    /// Makes or moves `branch`. `message` is for the commit of what was uncommitted. The working tree, the index and
    /// all other branches are untouched. After an error no branch has moved.
    pub fn fetch(&self, branch: &str, message: &str, delivery: &Delivery) -> Result<Fetched, Error> {
        if !shares_history(&self.repository(b"")?, &delivery.history)? {
            return Err(Error::Unrelated);
        }
        let name = format!("refs/heads/{branch}");
        let mut fetched = Fetched::default();
        let mut moves = Vec::new();
        // The commit that each submodule ends at, until its parent takes it.
        let mut gitlinks = Vec::<(&[u8], String)>::new();
        for part in delivery.parts.iter().rev() {
            let inner: Vec<_> = gitlinks.extract_if(.., |(prefix, _)| prefix.starts_with(&part.prefix)).collect();
            let is_submodule = !part.prefix.is_empty();
            let has_inner_work = moves.iter().any(|it: &Move| it.repository.prefix.starts_with(&part.prefix));
            let head = objects::head(delivery, part)?;
            if is_submodule && part.files.is_empty() && !has_inner_work && (head.is_none() || head == part.start) {
                gitlinks.extend(part.start.clone().map(|start| (&part.prefix[..], start)));
                continue;
            }
            if is_submodule && !Repository::is_at(self.root(), &part.prefix) {
                return Err(Error::NoSubmodule(as_path(&part.prefix).into()));
            }
            let repository = self.repository(&part.prefix)?;
            let from = repository.resolve(&name)?;
            let parents = objects::receive(&repository, delivery, part, head.clone())?;
            let pinned = pinned_submodules(&repository, delivery, part, head.as_deref())?;
            let has_files =
                |prefix: &[u8]| part.files.iter().any(|(path, _)| repository.outer_path(path).starts_with(prefix));
            let with_files = pinned.iter().filter(|(prefix, _)| has_files(prefix));
            fetched.left_out.extend(with_files.map(|(prefix, _)| as_path(prefix).components().collect()));
            let inner: Vec<_> =
                inner.into_iter().chain(pinned.iter().map(|(prefix, id)| (&prefix[..], id.clone()))).collect();
            for path in part.files.iter().map(|(path, _)| as_path(path)) {
                if has_sync_markers(&delivery.tree_of(part).join(path))
                    && !has_sync_markers(&repository.root.join(path))
                {
                    fetched.unresolved.push(as_path(&part.prefix).join(path));
                }
            }
            let tree = tree::write(&repository, delivery, part, &inner)?;
            let to = match head {
                // The agent may have taken it back to an older commit, or to another branch.
                Some(head) if is_submodule && tree_of(&repository, &head)?.as_ref() == Some(&tree) => head,
                _ => commit(&repository, &tree, &parents, from.as_deref(), message)?,
            };
            if is_submodule {
                fetched.submodules.push(as_path(&part.prefix).components().collect());
            } else {
                fetched.has_moved = from.as_ref() != Some(&to);
                fetched.has_uncommitted = parents.first() != Some(&to);
                fetched.commits = count_since(&repository, part, &to)?;
            }
            gitlinks.push((&part.prefix, to.clone()));
            moves.push(Move { repository, from, to });
        }

        moves.retain(|it| it.from.as_ref() != Some(&it.to));
        moves.iter().try_for_each(|it| it.check(branch))?;
        for Move { repository, from, to } in moves {
            // Noted first, with the old tip, so that a crash cannot make either look like the user's.
            let record = record_path(&repository, branch);
            let tips = format!("{to} {}", from.as_deref().unwrap_or_default());
            let noted = record.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&record, tips));
            noted.map_err(crate::Error::scratch(&repository.common))?;
            let from = from.unwrap_or_default();
            git::run(repository.git("update-ref").args(["--no-deref", "-m", "towline fetch", &name, &to, &from]))?;
        }
        Ok(fetched)
    }
}

impl Move {
    fn check(&self, branch: &str) -> Result<(), Error> {
        let Self { repository, from: Some(from), to } = self else { return Ok(()) };
        let name = format!("refs/heads/{branch}");
        let worktree = git::read(repository.git("for-each-ref").args(["--format=%(worktreepath)", &name]))?;
        if !worktree.is_empty() {
            return Err(Error::CheckedOut { branch: branch.into(), worktree: as_path(&worktree).into() });
        }
        let fetched = read_if_present(&record_path(repository, branch))?.unwrap_or_default();
        if String::from_utf8_lossy(&fetched).contains(from) || repository.is_ancestor(from, to) {
            return Ok(());
        }
        Err(Error::Diverged { branch: branch.into(), root: repository.root.components().collect() })
    }
}

fn tree_of(repository: &Repository, commit: &str) -> Result<Option<String>, crate::Error> {
    repository.resolve(&format!("{commit}^{{tree}}"))
}

/// The submodules in the agent's last commit that it did not start with checked out, by their prefixes, with their commits.
fn pinned_submodules(
    repository: &Repository,
    delivery: &Delivery,
    part: &Part,
    head: Option<&str>,
) -> Result<Vec<(Vec<u8>, String)>, crate::Error> {
    let Some(head) = head else { return Ok(Vec::new()) };
    let mut config = repository.git("config");
    config.args(["--blob", &format!("{head}:.gitmodules"), "-z", "--get-regexp", r"^submodule\..*\.path$"]);
    let listed = git::run(&mut config).map(|output| output.stdout).unwrap_or_default();
    let mut pinned = Vec::new();
    for path in git::records(&listed).filter_map(|record| record.splitn(2, |&byte| byte == b'\n').nth(1)) {
        let prefix = repository.outer_path([path, b"/"].concat());
        let is_replaced = part.files.iter().any(|(other, _)| other == path);
        if is_replaced || crate::records::inside(path).is_err() || delivery.parts.iter().any(|it| it.prefix == prefix) {
            continue;
        }
        let entry = git::text(
            repository.git("ls-tree").env("GIT_LITERAL_PATHSPECS", "1").args([head, "--"]).arg(as_path(path)),
        )?;
        let commit = entry.strip_prefix("160000 commit ").and_then(|rest| rest.split('\t').next());
        pinned.extend(commit.map(|commit| (prefix, commit.to_owned())));
    }
    Ok(pinned)
}

/// Holds the commits at which a fetch has left the branch.
fn record_path(repository: &Repository, branch: &str) -> PathBuf {
    repository.common.join("towline/fetched").join(Path::new(branch).file_name().unwrap_or_default())
}

/// A commit of `tree` on `parents`: the one parent itself or the `earlier` tip if that is such a commit, or else a new one.
fn commit(
    repository: &Repository,
    tree: &str,
    parents: &[String],
    earlier: Option<&str>,
    message: &str,
) -> Result<String, crate::Error> {
    if let [only] = parents
        && tree_of(repository, only)?.as_deref() == Some(tree)
    {
        return Ok(only.clone());
    }
    if let Some(earlier) = earlier {
        let made_of =
            git::text(repository.git("rev-parse").args(["^{tree}", "^@"].map(|it| format!("{earlier}{it}"))))?;
        if made_of.lines().eq([tree].into_iter().chain(parents.iter().map(String::as_str))) {
            return Ok(earlier.into());
        }
    }
    let mut git = repository.git("commit-tree");
    if Author::at(&repository.root).is_none() {
        git::set(git::set(&mut git, "user.name", "Towline"), "user.email", "towline@localhost");
    }
    git.args(parents.iter().flat_map(|parent| ["-p", parent])).arg(tree);
    git::text(git.stdin(git::input(format!("{}\n", message.replace('\0', "").trim()).as_bytes())?))
}

fn count_since(repository: &Repository, part: &Part, tip: &str) -> Result<u64, crate::Error> {
    let mut git = repository.git("rev-list");
    git.args(["--count", tip]).args(part.start.iter().map(|start| format!("^{start}")));
    Ok(git::text(&mut git)?.parse().unwrap_or_default())
}
