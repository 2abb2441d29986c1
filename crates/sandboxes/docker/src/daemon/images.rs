//! The engine's images.

use std::time::Duration;

use bollard::auth::DockerCredentials;
use bollard::query_parameters::CreateImageOptions;
use docker_credential::DockerCredential;
use futures_util::TryStreamExt;
use towline_engine::Result;
use towline_engine::pull_failure::is_transient;
use towline_runtime::{Error, ImageReference, Progress};

use super::{failed, found, untyped};

/// Room for a repository of 255 bytes, a tag and a digest.
const NAME_BYTES_MAX: usize = 512;
/// The name under which Docker keeps the login for its own registry.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";
/// The waits before each retry of a pull. The engine keeps the layers that it has, and does not pass on `Retry-After`.
const RETRY_WAITS_SECONDS: [u64; 6] = [1, 2, 4, 8, 15, 30];

/// A name becomes part of a request's path.
fn is_name(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-:@".contains(&byte))
    };
    name.len() <= NAME_BYTES_MAX && name.split('/').all(is_part)
}

pub(super) async fn find(api: &bollard::Docker, name: &str) -> Result<Option<ImageReference>> {
    if !is_name(name) {
        return Ok(None);
    }
    let image = match api.inspect_image(name).await {
        // The name is not one by the engine's grammar.
        Err(fault) if super::status(&fault) == Some(400) => None,
        answer => found(untyped(answer), "inspect an image")?,
    };
    Ok(image.and_then(|image| {
        let words = ["Entrypoint", "Cmd"].into_iter().filter_map(|part| image["Config"][part].as_array()).flatten();
        let entrypoint = words.filter_map(|word| word.as_str().map(str::to_owned)).collect();
        Some(ImageReference { reference: image["Id"].as_str()?.into(), entrypoint, stored_logins: false })
    }))
}

/// The image's digest in a registry, by which it can be pulled again after a prune. A local image has only its id.
pub(super) async fn pinned(api: &bollard::Docker, id: &str) -> Result<String> {
    let image = untyped(api.inspect_image(id).await).map_err(failed("inspect an image"))?;
    let reference = image["RepoDigests"][0].as_str().or(image["Id"].as_str());
    Ok(reference.unwrap_or(id).to_owned())
}

pub(super) async fn pull(api: &bollard::Docker, image: &ImageReference, progress: Progress<'_>) -> Result<()> {
    let reference = &image.reference;
    if find(api, reference).await?.is_some() {
        return Ok(());
    }
    if reference.starts_with("sha256:") {
        return Err(Error::Engine(format!("the image {reference} is gone from the container engine: load it again")));
    }
    let registry = registry(reference).to_owned();
    let login = match image.stored_logins {
        true => tokio::task::spawn_blocking(|| stored_login(registry)).await.ok().flatten(),
        false => None,
    };
    let mut waits = RETRY_WAITS_SECONDS.map(Duration::from_secs).into_iter();
    loop {
        match (pull_once(api, reference, login.clone(), progress).await, waits.next()) {
            (Err(error), Some(wait)) if is_transient(&error.to_string()) => {
                tracing::info!("{error}; trying again in {wait:?}");
                tokio::time::sleep(wait).await;
            }
            (outcome, _) => return outcome,
        }
    }
}

async fn pull_once(
    api: &bollard::Docker,
    reference: &str,
    login: Option<DockerCredentials>,
    progress: Progress<'_>,
) -> Result<()> {
    // With no tag, the engine would pull them all.
    let is_bare = !reference.rsplit('/').next().unwrap_or_default().contains(':');
    let from_image = Some(reference.to_owned());
    let tag = is_bare.then(|| "latest".into());
    let mut events = api.create_image(Some(CreateImageOptions { from_image, tag, ..Default::default() }), None, login);
    while let Some(event) = events.try_next().await.map_err(failed(&format!("pull {reference}")))? {
        if let (Some(layer), Some("Downloading"), Some(bytes)) =
            (event.id, event.status.as_deref(), event.progress_detail)
        {
            progress(layer, bytes.current.unwrap_or(0).max(0) as u64, bytes.total.unwrap_or(0).max(0) as u64);
        }
    }
    Ok(())
}

fn registry(reference: &str) -> &str {
    match reference.split_once('/') {
        Some((host, _)) if host != "docker.io" && (host.contains(['.', ':']) || host == "localhost") => host,
        _ => DOCKER_HUB,
    }
}

/// It may run a credential helper, and blocks.
fn stored_login(registry: String) -> Option<DockerCredentials> {
    let (username, password, identitytoken) = match docker_credential::get_credential(&registry).ok()? {
        DockerCredential::UsernamePassword(user, password) => (Some(user), Some(password), None),
        DockerCredential::IdentityToken(token) => (None, None, Some(token)),
    };
    Some(DockerCredentials { username, password, identitytoken, serveraddress: Some(registry), ..Default::default() })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_leave_its_place_in_a_path() {
        assert!(["debian:12", "localhost:5000/a_b/c-d@sha256:0f"].into_iter().all(super::is_name));
        assert!(!["", "../info", "a/../b", "a//b", "a?b", "a#b", "a b", "a%2f"].into_iter().any(super::is_name));
    }
}
