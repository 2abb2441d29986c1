use bytes::Bytes;
use towline_link::Grep;
use towline_wire::ContainerPath;

use crate::rig::{Rig, assert_says, collect, contents, noise, put, refusal, sh};

#[tokio::test(flavor = "multi_thread")]
async fn what_is_written_is_read_back() {
    let rig = Rig::new().await;
    for size in [1, (64 << 10) + 1, 256 << 10, (5 << 20) + 3, 0] {
        let data = noise(1, size);
        put(&rig, "/workspace/f", &data).await;
        assert_eq!(sh(&rig, "stat -c '%s %a' f").await, format!("{size} 644"));
        assert!(contents(&rig, "/workspace/f").await == data, "{size} bytes");
    }
    let mut empty = rig.read(&"/workspace/f".into()).await.unwrap();
    assert_eq!(empty.next().await.unwrap().unwrap(), "");
    assert!(empty.next().await.is_none());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_is_aborted_or_dropped_leaves_the_old_file_and_nothing_else() {
    let rig = Rig::new().await;
    put(&rig, "/workspace/f", b"old").await;
    for abort in [true, false] {
        let mut upload = rig.write(&"/workspace/f".into()).await.unwrap();
        upload.send(noise(1, 3 << 20).into()).await.unwrap();
        assert_eq!(sh(&rig, "ls -A").await, "f");
        if abort {
            upload.abort().await;
        } else {
            drop(upload);
        }
        assert_eq!(sh(&rig, "ls -A; cat f").await, "f\nold");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_keeps_the_mode_and_replaces_a_symlink() {
    let rig = Rig::new().await;
    sh(&rig, "echo target >f; chmod 751 f; ln -s f link").await;
    assert_eq!(contents(&rig, "/workspace/link").await, b"target\n");
    put(&rig, "/workspace/f", b"new").await;
    put(&rig, "/workspace/link", b"mine").await;
    assert_eq!(sh(&rig, "stat -c '%a %F %s' f link").await, "751 regular file 3\n644 regular file 4");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_be_read_or_written_is_refused_at_once() {
    let rig = Rig::new().await;
    sh(&rig, "mkfifo pipe; ln -s loop loop").await;
    for path in ["/workspace", "/absent", "/workspace/pipe", "/workspace/loop", "/dev/zero"] {
        assert_says(refusal(rig.read(&path.into()).await), path);
    }
    for path in ["/workspace", "/absent/f", "/workspace/pipe/f", "/usr/f"] {
        assert_says(refusal(rig.write(&path.into()).await), path);
    }
    for names in [&[][..], &["..", "etc"], &["usr/bin", "env"], &[&"/".repeat(2 << 20)]] {
        let path = ContainerPath(names.iter().map(|name| name.to_string()).collect());
        assert_eq!(refusal(rig.read(&path).await).kind().unwrap(), "path");
        assert_eq!(refusal(rig.write(&path).await).kind().unwrap(), "path");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_proxy_does_not_open_its_own_insides() {
    let rig = Rig::new().await;
    for target in ["/proc/self/mem", "/proc/1/environ", "/proc/self/exe", "/proc/self/fd/3"] {
        sh(&rig, &format!("ln -sf {target} link")).await;
        refusal(rig.read(&"/workspace/link".into()).await);
        refusal(rig.read_file("link", None, None).await);
        refusal(rig.read_text("link", 100).await);
        refusal(rig.edit_file("link", "a", "b", true).await);
        refusal(rig.apply_patch("*** Begin Patch\n*** Update File: link\n*** Move to: copy\n*** End Patch").await);
        refusal(rig.grep(Grep { path: Some("link".into()), ..Grep::new(".") }).await);
    }
    refusal(rig.grep(Grep { path: Some("/proc/self".into()), ..Grep::new(".") }).await);
    refusal(rig.write_file("/proc/self/oom_score_adj", "1000").await);
}

#[tokio::test(flavor = "multi_thread")]
async fn stalled_readers_cost_no_memory_and_hold_nothing_up() {
    let rig = Rig::new().await;
    sh(&rig, "truncate -s 200M big").await;
    let mut stalled = Vec::new();
    for _ in 0..4 {
        stalled.push(rig.read(&"/workspace/big".into()).await.unwrap());
    }
    let mut upload = rig.write(&"/workspace/f".into()).await.unwrap();
    let piece = Bytes::from(vec![1; 1 << 20]);
    for _ in 0..100 {
        upload.send(piece.clone()).await.unwrap();
    }
    upload.finish().await.unwrap();
    assert_eq!(collect(stalled.remove(0)).await.len(), 200 << 20);
    let peak_kib: u64 = sh(&rig, "grep VmHWM /proc/1/status | tr -dc 0-9").await.parse().unwrap();
    assert!(peak_kib < 48 << 10, "{peak_kib} KiB");
}
