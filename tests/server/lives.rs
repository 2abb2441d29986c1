//! Sandboxes end in every way that they can, and the server is left holding nothing of them.

use std::fs;
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use towline_client::wire::channel::Exec;
use towline_testkit::{Server, Sleeper, until};

use crate::rig::{Inside, Rig, User, Wire, http_command, run_request, soon};
use crate::workload::size;

const AT_ONCE: usize = 4;

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Its children, descriptors, mounts, sandboxes' cgroups and folders.
fn holdings(server: &Server) -> Vec<String> {
    let pid = server.pid();
    let data = server.data();
    let read = |path: PathBuf| fs::read_to_string(path).unwrap_or_default();
    let process = PathBuf::from(format!("/proc/{pid}"));
    let children = entries("/proc").filter(|other| read(other.join("status")).contains(&format!("\nPPid:\t{pid}\n")));
    // The store opens connections as it needs them, up to a limit.
    let descriptors = entries(process.join("fd")).flat_map(fs::read_link);
    let descriptors = descriptors.filter(|file| !file.to_string_lossy().contains("store.sqlite"));
    // The server holds the folder of its cgroups open, to lock it.
    let nests = entries(process.join("fd")).flat_map(fs::read_link).filter(|file| file.starts_with("/sys/fs/cgroup"));
    let cgroups = nests.flat_map(entries).filter(|group| group.is_dir());
    let folders = entries(data.join("sandboxes")).chain([data.join("scratch")]).flat_map(entries);
    let paths = children.chain(descriptors).chain(cgroups).chain(folders).map(|path| path.display().to_string());
    let mounts = read(process.join("mountinfo"));
    paths.chain(mounts.lines().filter(|mount| mount.contains(&*data.to_string_lossy())).map(str::to_owned)).collect()
}

async fn live(user: &User, number: usize, sleeper: &Sleeper) {
    let busy = format!("mkdir -p a/b; echo > a/b/c; {} &", sleeper.command());
    match number % 6 {
        0 => {
            let container = user.container(json!({})).await.unwrap();
            container.sh(&format!("{}; {busy}", http_command(80, "GET /", ""))).await;
            soon(container.stop()).await;
        }
        // The connection drops, with channels open.
        1 => {
            let mut wire = Wire::new(user).await;
            let attached = user.attach(wire.run(1, json!({})).await).await.unwrap();
            let mut tree = attached.filetree();
            let _cat = attached.exec(&Exec::new(["cat"])).await.unwrap();
            soon(tree.try_next()).await.unwrap();
            attached.sh(&format!("exec 3<>/dev/tcp/127.0.0.1/81; {busy}")).await;
            drop(wire);
            soon(attached.ended()).await;
        }
        2 => {
            let mut wire = Wire::new(user).await;
            wire.send(1, 1, 0, format!("\0{}", run_request(json!({})))).await;
            wire.send(4, 1, 0, [0]).await;
            wire.skip_to(3, 1).await;
        }
        3 => drop(user.container(json!({"harness": "program", "command": ["false"]})).await.unwrap_err()),
        4 => {
            let id = user.shell(&busy).await;
            user.patch(id).await;
            user.erase(id).await.unwrap();
        }
        _ => {
            let id = user.begin(json!({"task": format!("{busy} wait"), "model": "shell"})).await;
            user.says(id, "wait").await;
            user.erase(id).await.unwrap();
        }
    }
}

#[tokio::test]
async fn no_process_descriptor_mount_cgroup_or_folder_outlasts_its_sandbox() {
    let rig = Rig::with([("TOWLINE_IDLE_PARK", "1ms")]).await;
    let sleeper = Sleeper::unique();
    let before = holdings(&rig.server);
    let left = || Vec::from_iter(holdings(&rig.server).into_iter().filter(|held| !before.contains(held)));
    // The rig's own client would keep its connections.
    let user = User::new(rig.server.url(), Server::TOKEN);
    let first = user.container(json!({})).await.unwrap();
    assert!(left().iter().any(|held| held.starts_with("/proc/")) && left().iter().any(|held| held.contains("roots")));
    let lives = size("TOWLINE_SOAK_LIVES", 24);
    stream::iter(0..lives).for_each_concurrent(AT_ONCE, |number| live(&user, number, &sleeper)).await;
    drop((first, user));

    let mut last = Vec::new();
    until("nothing to be left", async || {
        let now = left();
        if std::mem::replace(&mut last, now) != last {
            println!("left: {last:?}");
        }
        last.is_empty().then_some(())
    })
    .await;
    assert!(!sleeper.is_running());
    println!("{lives} lives, with at most {} MiB in the server", rig.server.peak_memory_bytes() >> 20);
}
