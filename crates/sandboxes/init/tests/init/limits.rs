use std::time::Duration;

use towline_link::{End, Grep, LinkError};

use crate::bare::{self, Bare};
use crate::rig::{PATIENCE, Rig, assert_says, compile, contents, patiently, put, refusal, run, sh, upload};

/// Slow enough that a broken limit could not fill the host's disk within a test's patience.
const WRITER: &str = "while :; do head -c 1M /dev/zero; sleep 0.01; done";

#[tokio::test(flavor = "multi_thread")]
async fn a_disk_overrun_ends_the_command_and_keeps_the_files_for_the_agent_to_remove() {
    let mut rig = Rig::with_disk(8 << 20).await;
    sh(&rig, "head -c 6M /dev/zero >fits; ln fits twice; truncate -s 1G sparse").await;
    assert_eq!(run(&rig, &format!("{WRITER} >big")).await.end, End::OutOfDisk);
    assert_eq!(run(&rig, "head -c 2M /dev/zero >quick").await.end, End::OutOfDisk);
    rig.restart().await;
    assert_eq!(sh(&rig, "ls; rm big quick").await, "big\nfits\nquick\nsparse\ntwice");
    sh(&rig, "head -c 1M /dev/zero >again").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn deleted_files_count_and_stray_writers_are_ended() {
    let rig = Rig::with_disk(8 << 20).await;
    assert_eq!(run(&rig, &format!("exec >hidden; rm hidden; {WRITER}")).await.end, End::OutOfDisk);
    sh(&rig, &format!("(setsid bash -c '{WRITER}' >big &)")).await;
    patiently(async { while rig.process_count().await.unwrap() > 0 {} }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_proxys_own_writes_respect_the_disk_limit() {
    let rig = Rig::with_disk(8 << 20).await;
    put(&rig, "/workspace/f", b"old").await;
    let too_much = upload(rig.write(&"/workspace/f".into()).await.unwrap(), &vec![0; 32 << 20]).await;
    assert_eq!(refusal(too_much).kind().unwrap(), "disk");
    assert_says(refusal(rig.write_file("f", &"x".repeat(9 << 20)).await), "disk limit");
    assert_eq!(contents(&rig, "/workspace/f").await, b"old");
    put(&rig, "/workspace/f", &vec![0; 7 << 20]).await;
    put(&rig, "/dev/shm/mounted", &vec![0; 9 << 20]).await;

    sh(&rig, "head -c 9M /dev/zero >/dev/shm/big; tar -C /dev/shm -czf /tmp/big.tgz big").await;
    let archive = contents(&rig, "/tmp/big.tgz").await;
    assert_eq!(refusal(upload(rig.unpack().await.unwrap(), &archive).await).kind().unwrap(), "disk");
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_are_stopped_at_the_hosts_reserve_whatever_their_limit() {
    let bare = Bare::new().await;
    let stopped = run(&bare.link, &format!("{WRITER} >big")).await;
    assert_eq!(stopped.end, End::Killed);
    assert_says(stopped.output, "the host's disk is nearly full; the sandbox is within its limit");
    assert_says(refusal(bare.link.write_file("f", "x").await), "nearly full");
    sh(&bare.link, "rm big").await;
    bare.link.write_file("f", "x").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn sampling_kills_the_largest_process_and_counts_shared_pages_once() {
    let bare = Bare::new().await;
    let share = bare::MEMORY_BYTES / 8;
    let forks = format!("printf -v held '%{share}s'; for i in {{1..20}}; do (sleep 1000; :) & done; echo ready; wait");
    let modest = bare.link.exec(&forks, PATIENCE).await.unwrap();
    patiently(async { while modest.output().await.unwrap().is_empty() {} }).await;

    let greedy = run(&bare.link, "{ head -c 200M /dev/zero; while echo -n x; do sleep 0.1; done; } | tail").await;
    assert_eq!(greedy.end, End::OutOfMemory);
    assert_eq!(modest.kill().await.unwrap().end, End::Killed);
    assert_eq!(sh(&bare.link, "echo alive").await, "alive");
}

#[tokio::test(flavor = "multi_thread")]
async fn at_the_process_limit_files_diffs_and_kills_still_work() {
    let rig = Rig::new().await;
    let source = "#include <pthread.h>\n#include <unistd.h>\nvoid *idle(void *_) { for (;;) pause(); }
        int main() {
            pthread_t thread; pthread_attr_t small;
            pthread_attr_init(&small); pthread_attr_setstacksize(&small, 1 << 17);
            for (int i = 0; i < 5000 && !pthread_create(&thread, &small, idle, 0); i++);
            write(1, \"full\", 4); idle(0);
        }";
    compile(&rig, source).await;
    let hog = rig.exec("/tmp/program", Duration::MAX).await.unwrap();
    patiently(async { while hog.output().await.unwrap().is_empty() {} }).await;
    // A thread of the proxy's own may have held a slot while the program filled the rest.
    let mut fillers = Vec::new();
    let refused = loop {
        let filler = rig.exec("exec sleep 1000", Duration::MAX).await.unwrap();
        match filler.output().await {
            Err(LinkError::Refused(refused)) => break refused,
            _ => fillers.push(filler),
        }
    };
    assert_says(refused, "limit of processes");
    put(&rig, "/workspace/f", b"text").await;
    assert_eq!(rig.grep(Grep::new("text")).await.unwrap(), "f:1:text\n");
    assert!(rig.is_at_process_limit());
    assert_eq!(hog.kill().await.unwrap().end, End::Killed);
    assert_eq!(sh(&rig, "echo alive").await, "alive");
    assert!(!rig.is_at_process_limit());
}

#[tokio::test(flavor = "multi_thread")]
async fn without_a_cgroup_more_busy_processes_and_sessions_each_weigh_less() {
    let bare = Bare::new().await;
    // Each of six sessions spins until it has been made nicer, and then keeps on until all have been.
    let spin = r#"autogroup=12
        until read -ra stat </proc/self/stat; [ -e /proc/self/autogroup ] && read -r _ _ autogroup </proc/self/autogroup
            (( stat[18] >= 12 && autogroup >= 12 )); do :; done
        echo "${stat[18]} $autogroup"; : >done-$1
        until all=(done-*); (( ${#all[@]} == 6 )); do :; done"#;
    bare.link.write_file("spin", spin).await.unwrap();
    let said = sh(&bare.link, "for i in {1..6}; do setsid -w bash spin $i & done; wait").await;
    assert_eq!(said.lines().count(), 6, "{said}");
}
