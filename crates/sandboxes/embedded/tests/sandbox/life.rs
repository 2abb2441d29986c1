//! However a sandbox ends, nothing of it is left.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::process::Stdio;
use std::task::{Context, Waker};

use rustix::process::{Pid, Signal, kill_process};
use towline_embedded::EmbeddedRuntime;
use towline_runtime::{Error, Files, Runtime};

use crate::rig::{PATIENCE, Rig, cgroups_of, in_own_process, names, only_init, sh, spec};

const HOST_VARIABLE: &str = "SANDBOX_TEST_HOST";

/// A zombie still has its folder in `/proc`.
fn traces(init: u32) -> Vec<PathBuf> {
    cgroups_of(init).into_iter().chain([format!("/proc/{init}").into()]).collect()
}

fn remaining(traces: &[PathBuf]) -> Vec<&PathBuf> {
    traces.iter().filter(|path| path.exists()).collect()
}

fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// For what happens in the background, and that no call waits for.
async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap();
}

#[tokio::test]
async fn stop_returns_when_every_process_and_cgroup_is_gone() {
    let rig = Rig::new();
    let sandbox = rig.start(Files::Fresh).await;
    let init = rig.init();
    let children = || fs::read_to_string(format!("/proc/{init}/task/{init}/children")).unwrap();
    assert_eq!(children(), "", "an idle sandbox is one process");
    sh(&sandbox, "trap '' TERM HUP; sleep 1000 >/dev/null 2>&1 &").await;
    let mut traces = traces(init);
    traces.push(format!("/proc/{}", children().split(' ').next().unwrap().parse::<u32>().unwrap()).into());

    tokio::join!(sandbox.stop(), sandbox.stop());
    assert_eq!(remaining(&traces), [] as [&Path; 0]);
    assert_eq!(rig.list("running"), [""; 0]);
    assert_eq!(rig.list("roots"), [rig.name.as_str()]);
    sandbox.stop().await;
}

#[tokio::test]
async fn a_sandbox_that_is_dropped_or_dies_is_cleared_away() {
    let rig = Rig::new();
    let sandbox = rig.start(Files::Fresh).await;
    let dropped = traces(rig.init());
    drop(sandbox);
    until(|| remaining(&dropped).is_empty()).await;

    let sandbox = rig.start(Files::Kept).await;
    let killed = traces(rig.init());
    signal(rig.init(), Signal::KILL);
    sandbox.link().closed().await;
    until(|| remaining(&killed).is_empty()).await;
}

#[tokio::test]
async fn a_start_that_is_given_up_leaves_nothing() {
    let rig = Rig::new();
    {
        let mut start = pin!(rig.runtime.start(rig.spec(Files::Fresh)));
        assert!(start.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        until(|| !rig.list("running").is_empty()).await;
    }
    assert!(matches!(rig.runtime.start(rig.spec(Files::Kept)).await, Err(Error::FilesGone)));
    assert_eq!(rig.list("running"), [""; 0]);
}

#[tokio::test]
async fn close_stops_everything_and_removes_the_cgroups() {
    let rig = Rig::new();
    let _sandbox = rig.start(Files::Fresh).await;
    let mut traces = traces(rig.init());
    traces.extend(cgroups_of(rig.init()).iter().map(|folder| folder.parent().unwrap().to_owned()));
    rig.runtime.dispose().await;
    assert_eq!(remaining(&traces), [] as [&Path; 0]);
    assert!(matches!(rig.runtime.start(rig.spec(Files::Kept)).await, Err(Error::Closed)));
}

#[tokio::test]
async fn the_next_open_clears_up_after_a_killed_server() {
    let host = tempfile::tempdir().unwrap();
    let mut server = in_own_process("life::serve_until_killed");
    let mut server =
        server.env(HOST_VARIABLE, host.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("ready")));
    let init = only_init(host.path());
    let nests: Vec<_> = cgroups_of(init).iter().map(|folder| folder.parent().unwrap().to_owned()).collect();
    // A stopped proxy cannot notice that its link has closed.
    signal(init, Signal::STOP);
    server.kill().unwrap();
    server.wait().unwrap();

    let rig = Rig::in_folder(host);
    let status = fs::read_to_string(format!("/proc/{init}/status"));
    assert!(status.map_or(true, |status| status.contains("zombie") || status.contains("dead")));
    assert_eq!(rig.list("running"), [""; 0]);
    // Another test's runtime may be sweeping them at this moment.
    until(|| remaining(&nests).is_empty()).await;
    assert_eq!(sh(&rig.runtime.start(spec("orphan", Files::Kept)).await.unwrap(), "cat a").await, "kept");
}

#[tokio::test]
#[ignore = "another test runs it, in a process of its own"]
async fn serve_until_killed() {
    let Some(host) = std::env::var_os(HOST_VARIABLE) else { return };
    let runtime = EmbeddedRuntime::open(&Path::new(&host).join("data/sandboxes")).unwrap();
    let sandbox = runtime.start(spec("orphan", Files::Fresh)).await.unwrap();
    println!("{}", sh(&sandbox, "echo kept >a; echo ready").await);
    std::io::stdin().read_line(&mut String::new()).unwrap();
}

#[test]
fn no_descriptor_is_left() {
    let run = in_own_process("life::count_descriptors").output().unwrap();
    assert!(String::from_utf8_lossy(&run.stdout).contains("1 passed"), "{run:?}");
}

#[tokio::test]
#[ignore = "another test runs it, in a process of its own"]
async fn count_descriptors() {
    let rig = Rig::new();
    let descriptors = || {
        let folder = Path::new("/proc/self/fd");
        let targets = names(folder).into_iter().filter_map(|fd| fs::read_link(folder.join(fd)).ok());
        // The trash is opened now and then by the thread that empties it.
        targets.filter(|target| !target.starts_with(rig.path("data/sandboxes/trash"))).count()
    };
    let before = descriptors();
    for _ in 0..5 {
        let sandbox = rig.start(Files::Fresh).await;
        assert_eq!(sh(&sandbox, "echo up").await, "up");
        sandbox.stop().await;
    }
    until(|| descriptors() <= before).await;
}
