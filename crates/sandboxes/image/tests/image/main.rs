//! Images in real sandboxes. These tests pass both as root and as an ordinary user.

mod archives;
mod hostile;
mod layers;
mod pulls;
mod real;
mod retries;
mod rig;
mod store;

/// Makes this test binary its own launcher, and keeps it from the Docker logins of whoever runs it.
#[ctor::ctor(unsafe)]
fn launcher() {
    towline_embedded::enter_if_launcher();
    let folder = rig::docker_folder();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap_or_default());
    // SAFETY: no other thread exists yet.
    unsafe {
        std::env::set_var("DOCKER_CONFIG", folder);
        std::env::set_var("PATH", path);
    }
}
