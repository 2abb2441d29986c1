//! The real proxy in real sandboxes, driven through its handle.

mod bare;
mod commands;
mod files;
mod limits;
mod link;
mod patches;
mod ports;
mod program;
mod rig;
mod spawn;
mod tools;
mod tree;
mod unpack;

/// Makes this test binary its own launcher, before the test harness starts any thread.
#[ctor::ctor(unsafe)]
fn launcher() {
    towline_embedded::enter_if_launcher();
    bare::enter_if_launcher();
}
