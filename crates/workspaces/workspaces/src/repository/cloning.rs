//! Clones a repository with its submodules and its LFS files. What cannot be had of those is noted, and the rest goes on.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use towline_accounts::Caller;
use towline_checkout::lfs::{Pending, Pointer};
use towline_checkout::{Checkout, Progress, Remote, Submodule};
use towline_refusal::{Result, invalid, unavailable};
use towline_wire::api::{AgentId, Author};
use url::Url;

use super::{Repositories, Repository};
use crate::lfs::LfsServer;
use crate::names::show_some;
use crate::origin::ORIGIN_PATH;

/// At all depths together.
const SUBMODULES_MAX: usize = 256;

/// What to clone.
pub struct Cloning<'a> {
    pub agent: AgentId,
    pub caller: &'a Caller,
    pub repository: &'a Repository,
    pub reference: Option<&'a str>,
    pub author: Option<Author>,
    /// The agent's. An LFS file takes its size twice, as an object and in the tree.
    pub disk_bytes: u64,
}

/// Paths, each with why it could not be had.
type Missing = Vec<(String, String)>;

impl Repositories {
    pub async fn fetch(&self, cloning: Cloning<'_>) -> Result<Checkout> {
        let Cloning { agent, caller, repository, reference, author, disk_bytes } = cloning;
        let progress = Arc::<Progress>::default();
        self.clones.lock().retain(|_, progress| progress.strong_count() > 0);
        self.clones.lock().insert(agent, Arc::downgrade(&progress));
        let (remote, gateway) = self.remote(caller, repository).await?;
        let remote = Remote { progress: progress.clone(), ..remote };
        let checkout =
            remote.fetch(reference, &self.scratch).await.map_err(|error| repository.refusal(&remote, error))?;
        let checkout = Arc::new(checkout);

        let mut lfs_bytes_left = disk_bytes / 2;
        let mut submodules_left = SUBMODULES_MAX;
        let mut empty = Missing::new();
        let mut pointers = Missing::new();
        let mut due = vec![(Vec::new(), remote, gateway)];
        while let Some((prefix, remote, _gateway)) = due.pop() {
            let read = checkout.clone();
            let own = prefix.clone();
            let (pending, submodules) = blocking(move || Ok((read.pending_lfs(&own)?, read.submodules(&own)?))).await?;
            pointers.extend(check_out_lfs(&remote, checkout.root(), pending, &mut lfs_bytes_left).await?);
            for submodule in submodules {
                let cloned = async {
                    let too_many = || invalid(format!("at most {SUBMODULES_MAX} submodules are fetched"));
                    submodules_left = submodules_left.checked_sub(1).ok_or_else(too_many)?;
                    let repository =
                        self.locate(caller, &remote.location, &submodule.prefix[prefix.len()..], &submodule)?;
                    let (remote, gateway) = self.remote(caller, &repository).await?;
                    let remote = Remote { progress: progress.clone(), ..remote };
                    let fetched = remote.fetch_submodule(&checkout, &submodule).await;
                    fetched.map_err(|error| repository.refusal(&remote, error)).map(|()| (remote, gateway))
                };
                match cloned.await {
                    Ok((remote, gateway)) => due.push((submodule.prefix, remote, gateway)),
                    Err(refusal) => empty.push((String::from_utf8_lossy(&submodule.prefix).into(), refusal.message)),
                }
            }
        }

        let author = author.map(|Author { name, email }| towline_checkout::Author { name, email });
        let mut checkout = Arc::into_inner(checkout).expect("no thread has it any more").with_author(author);
        checkout.unfetched = [&empty[..], &pointers].concat();
        let notes = [
            ("These submodules could not be fetched, and are empty", empty),
            ("These LFS files could not be fetched, and are only pointers", pointers),
        ];
        notes.into_iter().filter_map(|(what, missing)| note(what, missing)).for_each(|note| checkout.note(note));
        Ok(match repository {
            Repository::GitHub(_) => checkout.with_origin(&format!("http://127.0.0.1{ORIGIN_PATH}")),
            Repository::Url(url) => checkout.with_origin(url),
            Repository::Path(_) => checkout,
        })
    }

    /// What has arrived, while the agent's repository is being cloned.
    pub async fn cloned_bytes(&self, agent: AgentId) -> Option<u64> {
        let progress = self.clones.lock().get(&agent)?.upgrade()?;
        tokio::task::spawn_blocking(move || progress.bytes()).await.ok()
    }

    /// Where a submodule is, under the rules for any repository. `folder` is its place in the parent at `parent`.
    fn locate(&self, caller: &Caller, parent: &str, folder: &[u8], submodule: &Submodule) -> Result<Repository> {
        let settings = self.settings.current();
        let beside = Path::new(parent).join(&*String::from_utf8_lossy(folder));
        let location = if parent.starts_with('/') && beside.join(".git").exists() {
            beside.to_string_lossy().into()
        } else {
            let url = submodule.url.as_deref().ok_or_else(|| invalid(".gitmodules has no address for it"))?;
            resolve(parent, url, &settings.github.url)
                .ok_or_else(|| invalid("its address is not one that the server fetches"))?
        };
        Repository::parse(&location, caller, &settings)
    }
}

/// A submodule's address as a URL for HTTP, or as a path if its parent is at one. `github` is GitHub's own address.
fn resolve(parent: &str, url: &str, github: &str) -> Option<String> {
    let is_local = parent.starts_with('/');
    let base = if is_local {
        Url::from_directory_path(parent).ok()?
    } else {
        Url::parse(&format!("{}/", parent.trim_end_matches('/'))).ok()?
    };
    let url = match url.split_once(':') {
        _ if url.starts_with("./") || url.starts_with("../") => base.join(url).ok()?,
        _ if url.starts_with('/') => Url::from_file_path(url).ok()?,
        // As scp has it: `git@host:path`.
        Some((host, path)) if !path.starts_with("//") => {
            Url::parse(&format!("ssh://{host}/{}", path.trim_start_matches('/'))).ok()?
        }
        _ => Url::parse(url).ok()?,
    };
    match url.scheme() {
        "file" => Some(url.to_file_path().ok().filter(|_| is_local)?.to_str()?.into()),
        "ssh" | "git" if url.host_str() == Url::parse(github).ok()?.host_str() => {
            Some(format!("{github}{}", url.path()))
        }
        "ssh" | "git" => Some(format!("https://{}{}", url.host_str()?, url.path())),
        _ => Some(url.into()),
    }
}

/// Returns the files that are still pointers.
async fn check_out_lfs(remote: &Remote, root: &Path, pending: Pending, bytes_left: &mut u64) -> Result<Missing> {
    let mut wanted = Vec::new();
    let mut outcome = Ok(());
    for (pointer, files) in &pending.files {
        match bytes_left.checked_sub(pointer.size.saturating_mul(files.len() as u64)) {
            Some(left) => {
                *bytes_left = left;
                wanted.push(pointer.clone());
            }
            None => outcome = Err("they need a larger `--disk`".to_owned()),
        }
    }
    if remote.location.starts_with('/') {
        copy_local(Path::new(&remote.location), &wanted, &pending.storage).await;
    } else if !wanted.is_empty() {
        outcome = outcome.and(async { LfsServer::of(remote)?.download(&wanted, &pending.storage).await }.await);
    }
    let cause = outcome.err().unwrap_or_else(|| "the repository lacks them, or has them damaged".into());
    let left = blocking(move || pending.check_out()).await?;
    Ok(left.iter().map(|file| (file.strip_prefix(root).unwrap_or(file).display().to_string(), cause.clone())).collect())
}

/// From a repository on this disk, bare or not. What it lacks shows afterwards.
async fn copy_local(source: &Path, pointers: &[Pointer], storage: &Path) {
    let mut git_dir = PathBuf::from(source);
    if let Ok(link) = tokio::fs::read_to_string(source.join(".git")).await {
        git_dir.push(link.trim_start_matches("gitdir: ").trim_end());
    } else if source.join(".git").is_dir() {
        git_dir.push(".git");
    }
    git_dir.push(tokio::fs::read_to_string(git_dir.join("commondir")).await.unwrap_or_default().trim_end());
    for pointer in pointers {
        let target = storage.join(pointer.path());
        if tokio::fs::create_dir_all(target.parent().unwrap_or(storage)).await.is_ok() {
            tokio::fs::copy(git_dir.join("lfs").join(pointer.path()), target).await.ok();
        }
    }
}

fn note(what: &str, missing: Missing) -> Option<String> {
    let named = show_some(&missing, |(path, cause)| format!("{path:.200} ({cause:.500})"));
    (!missing.is_empty()).then(|| format!("{what}: {named}."))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> std::result::Result<T, towline_checkout::Error> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(unavailable)?.map_err(unavailable)
}

#[test]
fn a_submodules_address_is_resolved_as_git_does_and_a_remote_parent_reaches_no_path() {
    let github = "https://github.example";
    let cases = [
        ("https://host.example/a/b.git", "../c.git", Some("https://host.example/a/c.git")),
        ("https://host.example/a/b/", "./c", Some("https://host.example/a/b/c")),
        ("https://host.example/a", "git@github.example:acme/c.git", Some("https://github.example/acme/c.git")),
        ("https://host.example/a", "ssh://git@other.example:2222/c", Some("https://other.example/c")),
        ("/srv/a b/c", "../d", Some("/srv/a b/d")),
        ("/srv/a", "file:///srv/d", Some("/srv/d")),
        ("https://host.example/a", "/srv/d", None),
        ("https://host.example/a", "file:///srv/d", None),
        ("https://host.example/a", "acme/shop", None),
    ];
    for (parent, url, expected) in cases {
        assert_eq!(resolve(parent, url, github).as_deref(), expected, "{url}");
    }
}
