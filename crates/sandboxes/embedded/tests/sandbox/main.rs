//! Real sandboxes. These tests pass both as root and as an ordinary user.

mod files;
mod isolation;
mod lending;
mod life;
mod limits;
mod mounts;
mod rig;
mod volumes;

/// Makes this test binary its own launcher, before the test harness starts any thread.
#[ctor::ctor(unsafe)]
fn launcher() {
    towline_embedded::enter_if_launcher();
}
