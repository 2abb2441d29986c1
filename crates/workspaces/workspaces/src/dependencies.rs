//! What comes along from a working tree on the server's machine: its dependency folders, and what makes them run.

use std::collections::HashSet;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use futures_util::TryStreamExt;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use towline_embedded::{Copied, DependencyCopies};
use towline_refusal::{Result, invalid, unavailable};
use towline_runtime::{Error, WORKSPACE};
use towline_store::Store;
use towline_wire::api::{Refusal, Share};

use crate::{Brought, Container, name_some};

const PATHS_MAX: usize = 4096;
/// Of a virtual environment's `pyvenv.cfg`.
const SETTINGS_BYTES_MAX: u64 = 64 << 10;

pub struct Dependencies {
    copies: DependencyCopies,
    store: Store,
    /// Read from finding a copy until an agent's spec names it, and written to remove copies.
    in_use: Arc<RwLock<()>>,
}

impl Dependencies {
    pub fn open(folder: &Path, store: Store) -> std::result::Result<Self, Error> {
        Ok(Self { copies: DependencyCopies::open(folder)?, store, in_use: Arc::default() })
    }

    /// Gives the container a copy of `paths`. `var` reads the user's `PATH` and `HOME`. The copy is not removed for as long
    /// as the guard is held.
    pub async fn bring(
        self: &Arc<Self>,
        container: &mut Container,
        working_tree: &str,
        paths: Vec<String>,
        var: impl Fn(&str) -> Option<String>,
    ) -> Result<OwnedRwLockReadGuard<()>> {
        let guard = self.in_use.clone().read_owned().await;
        let home = var("HOME").map(PathBuf::from);
        let this = self.clone();
        let tree = PathBuf::from(working_tree);
        let copying = tokio::task::spawn_blocking(move || this.copy(tree, paths, home.as_deref()));
        let (mut brought, is_new) = copying.await.map_err(unavailable)??;
        container.path_first.splice(..0, path_first(&mut brought, &var("PATH").unwrap_or_default()));
        if let Some(name) = brought.copy.clone().filter(|_| is_new) {
            let this = self.clone();
            let is_older = move |other: &str| other != name && DependencyCopies::are_related(other, &name);
            // If it fails, they stay until a prune.
            tokio::spawn(async move { this.remove_unused(is_older).await.ok() });
        }
        container.brought = Some(brought);
        Ok(guard)
    }

    fn copy(&self, working_tree: PathBuf, mut paths: Vec<String>, home: Option<&Path>) -> Result<(Brought, bool)> {
        if !working_tree.is_dir() || working_tree.canonicalize().ok().as_ref() != Some(&working_tree) {
            return Err(invalid("`workingTree` must be the full path of a folder on the server, through no symlink"));
        }
        if paths.len() > PATHS_MAX {
            return Err(invalid(format!(
                "at most {PATHS_MAX} paths can be brought: pass --no-bring, and --bring for some"
            )));
        }
        paths.sort_unstable();
        paths.dedup();
        paths.iter().try_for_each(|path| check_path(&working_tree, path))?;
        let mut brought = Brought { working_tree, paths, ..Brought::default() };
        if brought.paths.is_empty() {
            return Ok((brought, false));
        }
        let Copied { name, is_new, withheld } =
            self.copies.copy(&brought.working_tree, &brought.paths).map_err(|error| match error {
                Error::Invalid(cause) => invalid(cause),
                other => invalid(format!("{other}. With --no-bring the agent starts without dependency folders")),
            })?;
        brought.copy = Some(name);
        brought.remarks.push(format!("Came along from the user's tree: {}.", name_some(&brought.paths)));
        if !withheld.is_empty() {
            brought.remarks.push(format!("Left out of that, as they may hold sign-ins: {}.", name_some(&withheld)));
        }
        let installations = brought.paths.iter().filter_map(|path| python_of(&brought.working_tree.join(path)));
        // One that was installed among the user's own files would lend those too.
        let holds_more = |prefix: &PathBuf| home.is_some_and(|home| home.join(".local").starts_with(prefix));
        let is_apart =
            |prefix: &PathBuf| !prefix.starts_with(&brought.working_tree) && !brought.working_tree.starts_with(prefix);
        brought.interpreters = installations.filter(|prefix| !holds_more(prefix) && is_apart(prefix)).collect();
        Ok((brought, is_new))
    }

    /// The folder of a container's copy.
    pub fn folder_of(&self, container: &Container) -> std::result::Result<Option<PathBuf>, Error> {
        container.brought.iter().flat_map(|brought| &brought.copy).next().map(|name| self.copies.path(name)).transpose()
    }

    /// It waits for no start, so a copy that one is just taking may count as unused.
    pub async fn usage(&self) -> Result<Share> {
        Ok(share(&self.list().await?))
    }

    /// Removes those of the copies that no agent has which are `chosen`. Gives the usage before that.
    pub async fn remove_unused(&self, chosen: impl Fn(&str) -> bool) -> Result<Share> {
        let _alone = self.in_use.write().await;
        let copies = self.list().await?;
        for copy in copies.iter().filter(|copy| !copy.is_used && chosen(&copy.name)) {
            self.copies.remove(&copy.name).map_err(unavailable)?;
        }
        Ok(share(&copies))
    }

    async fn list(&self) -> Result<Vec<Listed>> {
        let copies = self.copies.list().map_err(unavailable)?;
        let names = crate::container::all(&self.store)
            .try_filter_map(async |it| Ok::<_, Refusal>(it.brought.and_then(|it| it.copy)));
        let used: HashSet<_> = if copies.is_empty() { HashSet::new() } else { names.try_collect().await? };
        Ok(copies.into_iter().map(|(name, bytes)| Listed { is_used: used.contains(&name), name, bytes }).collect())
    }
}

struct Listed {
    name: String,
    bytes: u64,
    is_used: bool,
}

fn share(copies: &[Listed]) -> Share {
    Share::of(copies.iter().map(|copy| (copy.bytes, copy.is_used)))
}

fn check_path(tree: &Path, path: &str) -> Result<()> {
    let is_name = |part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git"));
    if !Path::new(path).components().all(is_name) || path.split('/').any(|name| matches!(name, "" | ".")) {
        return Err(invalid(format!("cannot bring {path:?}: name it from the root of the working tree, outside .git")));
    }
    match tree.join(path).parent() {
        Some(folder) if folder.canonicalize().is_ok_and(|real| real != folder) => Err(invalid(format!(
            "cannot bring {path:?}, which lies behind a symlink: lend what that leads to with --mount"
        ))),
        _ => Ok(()),
    }
}

/// Where the Python that a virtual environment was made from is installed, unless every sandbox has that.
fn python_of(environment: &Path) -> Option<PathBuf> {
    let settings = environment.join("pyvenv.cfg");
    settings.metadata().ok().filter(|it| it.is_file() && it.len() < SETTINGS_BYTES_MAX)?;
    let text = fs::read_to_string(settings).ok()?;
    let (_, programs) = text.lines().filter_map(|line| line.split_once('=')).find(|(key, _)| key.trim() == "home")?;
    let prefix = Path::new(programs.trim()).parent().filter(|it| it.is_absolute() && !it.starts_with("/usr"))?;
    let is_library = |entry: fs::DirEntry| entry.path().join("os.py").is_file();
    let is_python = fs::read_dir(prefix.join("lib")).ok()?.flatten().any(is_library);
    (is_python && prefix.parent().is_some() && !prefix.iter().any(|name| name == "..")).then(|| prefix.into())
}

/// The entries of the user's `PATH` that lie in their tree, and else the project's virtual environment.
fn path_first(brought: &mut Brought, path: &str) -> Vec<String> {
    let tree = &brought.working_tree;
    let inside = std::env::split_paths(path).filter_map(|entry| Some(entry.strip_prefix(tree).ok()?.to_owned()));
    let mut first: Vec<_> = inside.collect();
    let environments: Vec<_> =
        brought.paths.iter().filter(|path| tree.join(path).join("pyvenv.cfg").is_file()).collect();
    let only = environments.first().filter(|_| environments.len() == 1);
    if let Some(environment) = environments.iter().find(|path| !path.contains('/')).or(only)
        && !environments.iter().any(|path| first.iter().any(|entry| entry.starts_with(path)))
    {
        first.push(Path::new(environment).join("bin"));
    }
    if !first.is_empty() {
        brought.remarks.push(format!("First on PATH: {}.", name_some(&first)));
    }
    first
        .iter()
        .map(|entry| Path::new(WORKSPACE).join(entry).display().to_string())
        .filter(|it| !it.contains(':'))
        .collect()
}
