//! A server that cannot have the runtime that it is told to use.

use std::process::Command;

use crate::rig::assert_says;

/// What it says as it exits. The engine's socket and the cluster's file are named, and absent.
fn refusal(runtime: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_towline"));
    command.env_clear().env("TOWLINE_RUNTIME", runtime).env("TOWLINE_DATA", folder.path().join("data"));
    command.env("DOCKER_HOST", format!("unix://{}/absent.sock", folder.path().display()));
    command.env("KUBECONFIG", folder.path().join("absent")).args(["serve", "--listen", "127.0.0.1:0"]);
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_refusal_names_the_remedy() {
    assert_says(refusal("lxc"), &["TOWLINE_RUNTIME", "embedded, docker or kubernetes"]);
    let remedy = if cfg!(feature = "docker") { "set DOCKER_HOST" } else { "--features docker" };
    assert_says(refusal(" Docker\r\n"), &[remedy]);
    let remedy = if cfg!(feature = "kubernetes") { "set TOWLINE_PROXY_IMAGE" } else { "--features kubernetes" };
    assert_says(refusal("kubernetes"), &[remedy]);
}
