//! Captures and restores, in real sandboxes and against one that lies.

mod actor;
mod cases;
mod chunks;
mod first_release;
mod hostile;
mod random;
mod rig;

/// Makes this test binary its own launcher, and the program in its sandboxes, before the harness starts any thread.
#[ctor::ctor(unsafe)]
fn launcher() {
    towline_embedded::enter_if_launcher();
    actor::enter_if_actor();
}
