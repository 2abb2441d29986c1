//! Chooses the ignored paths that a new agent gets a copy of, and says which stay behind.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use towline_checkout::Checkout;
use towline_checkout::ignored::Ignored;
use towline_client::Client;
use towline_client::wire::api::Start;
use towline_client::wire::endpoint::Image;
use towline_project::{FILE_NAME, ProjectFile};
use towline_workspaces::{machine_name, name_some};

use super::sandbox_flags::SandboxFlags;

const WORKSPACE: &str = "/workspace";

/// Sets `workingTree` and `bring` in `start`, and adds to `checkout` what the user and the model are to be told.
pub async fn choose(
    client: &Client,
    start: &mut Start,
    checkout: &mut Checkout,
    flags: &SandboxFlags,
    file: &ProjectFile,
) -> Result<()> {
    let root = checkout.root().to_owned();
    let ignored = checkout.ignored().context("cannot copy the repository")?;
    let is_on_host = start.image.as_ref().is_none_or(|image| *image == Image::host());
    let is_local = is_on_host && client.server().await?.machine.is_some_and(|name| Some(name) == machine_name());
    let working_tree = root.to_str().filter(|_| is_local);
    let only_there =
        "come along only on the image `host`, for the owner of a server that runs on this machine as this user";
    ensure!(working_tree.is_some() || flags.bring.is_empty(), "ignored paths {only_there}: use `towline cp` for it");

    let mut paths = Vec::new();
    for path in &flags.bring {
        let path = std::path::absolute(path.to_str().map_or(&**path, |text| text.trim().as_ref()))?;
        paths.push(ignored_path(&root, &ignored, &path).context("--bring")?);
    }
    if !flags.no_bring {
        paths.extend(if file.brings_nothing { Vec::new() } else { ignored.dependencies() });
        for path in &file.outside.bring {
            match ignored_path(&root, &ignored, &root.join(path)) {
                Ok(path) => paths.push(path),
                // The file is shared with people who may not have it.
                Err(error) => checkout.note(format!("Not brought for {FILE_NAME}: {error}.")),
            }
        }
    }
    paths.retain(|path| path.to_str().is_some());
    if working_tree.is_none() && !paths.is_empty() {
        let instead = if start.prepare.is_some() {
            String::new()
        } else {
            format!(" `prepare` in {FILE_NAME} can install them.")
        };
        checkout.remarks.push(format!("Dependency folders {only_there}.{instead}"));
        paths.clear();
    }
    let stayed = ignored.without(&paths);
    if !stayed.is_empty() {
        let names = name_some(&stayed);
        let remedy = if working_tree.is_some() { "start with --bring PATH" } else { "use `towline cp`" };
        let remark = format!("Stayed on the user's machine, as git ignores them: {names}. To copy one in, {remedy}.");
        checkout.remarks.push(remark);
    }
    let Some(working_tree) = working_tree else { return Ok(()) };
    if root.parent().is_some_and(|folder| folder.starts_with(WORKSPACE)) && !paths.is_empty() {
        checkout.note(format!(
            "The path {working_tree} cannot lead to the agent's copy, so scripts that name it will not run."
        ));
    }
    move_mounts(start, &root, &ignored, &paths);
    start.working_tree = Some(working_tree.into());
    start.bring = (!paths.is_empty()).then(|| paths.iter().map(|path| path.to_string_lossy().into()).collect());
    Ok(())
}

/// `path` from the root.
fn ignored_path(root: &Path, ignored: &Ignored, path: &Path) -> Result<PathBuf> {
    let shown = path.strip_prefix(root).ok().filter(|inside| inside.file_name().is_some()).unwrap_or(path).display();
    ensure!(path.symlink_metadata().is_ok(), "there is no {shown}");
    if let Some(target) = path.canonicalize().ok().filter(|target| !target.starts_with(root) && path.is_symlink()) {
        bail!(
            "{shown} is a link that leads out of this working tree. Lend what it leads to: --mount {}",
            target.display()
        );
    }
    let real =
        path.parent().zip(path.file_name()).and_then(|(folder, name)| Some(folder.canonicalize().ok()?.join(name)));
    match real.as_ref().and_then(|real| real.strip_prefix(root).ok()) {
        Some(inside) if ignored.holds(inside) => Ok(inside.into()),
        Some(_) => bail!("git does not ignore {shown}, so it goes in anyway. Name what is ignored in it"),
        None => bail!("{shown} is not in this working tree. Lend it with --mount"),
    }
}

/// The tree's own path leads to the workspace. So what is lent at a path in it belongs there, unless the agent has a copy.
fn move_mounts(start: &mut Start, root: &Path, ignored: &Ignored, brought: &[PathBuf]) {
    start.mounts.iter_mut().for_each(|mounts| {
        mounts.retain_mut(|mount| {
            let target = PathBuf::from(mount.target.as_ref().unwrap_or(&mount.source));
            let Some(inside) = target.strip_prefix(root).ok().filter(|_| target == Path::new(&mount.source)) else {
                return true;
            };
            mount.target = Some(Path::new(WORKSPACE).join(inside).to_string_lossy().into());
            ignored.holds(inside) && !brought.iter().any(|path| inside.starts_with(path))
        })
    });
}
