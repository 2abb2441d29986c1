//! Memory and processes, whether a cgroup enforces them or not.

use std::fs;
use std::path::PathBuf;

use towline_embedded::{Lent, diagnose};
use towline_link::End;
use towline_runtime::{Error, Files, Runtime, Spec, Verdict};

use crate::rig::{PATIENCE, Rig, cgroups_of, names, run_c, sh};

#[tokio::test]
async fn a_command_past_the_memory_limit_dies_alone() {
    let rig = Rig::new();
    let sandbox = rig.runtime.start(Spec { memory_bytes: 64 << 20, ..rig.spec(Files::Fresh) }).await.unwrap();
    sh(&sandbox, "head -c 2G /dev/zero | tail >/dev/null && touch survived").await;
    assert_eq!(sh(&sandbox, "ls; echo $((6*7))").await, "42");
}

#[tokio::test]
async fn a_kill_for_memory_is_called_that_and_no_other_kill_is() {
    let rig = Rig::new();
    let sandbox = rig.runtime.start(Spec { memory_bytes: 64 << 20, ..rig.spec(Files::Fresh) }).await.unwrap();
    let run = async |command| sandbox.link().exec(command, PATIENCE).await.unwrap().wait().await.unwrap();
    assert_eq!(run("tail /dev/zero").await.end, End::OutOfMemory);
    let outlived = run("tail /dev/zero; exit 101").await;
    assert!(outlived.end == End::OutOfMemory || outlived.output.contains("sandbox's memory limit"), "{outlived:?}");
    let other = run("sh -c 'kill -9 $$'").await;
    assert!(other.end == End::Exited(137) && !other.output.contains("memory"), "{other:?}");
}

fn cpu_cgroup(rig: &Rig) -> Option<PathBuf> {
    let is_weighed = |folder: &PathBuf| folder.join("cpu.shares").exists() || folder.join("cpu.weight").exists();
    cgroups_of(rig.init()).into_iter().find(is_weighed)
}

#[tokio::test]
async fn commands_rank_below_the_proxy_and_sandboxes_below_the_server_for_good() {
    let rig = Rig::new();
    let sandbox = rig.start(Files::Fresh).await;
    let ranks =
        sh(&sandbox, "renice -n 0 $$ &>/dev/null; chrt -f -p 1 $$ &>/dev/null; cut -d' ' -f19,41 /proc/$$/stat").await;
    let (nice, policy) = ranks.split_once(' ').unwrap();
    assert!(nice.parse::<i32>().unwrap() >= 10 && policy != libc::SCHED_FIFO.to_string(), "{ranks}");

    // An ordinary user may have no cgroup. The proxy's own tests cover that.
    if let Some(own) = cpu_cgroup(&rig) {
        let weight = |folder: &std::path::Path| -> u32 {
            let text = fs::read_to_string(folder.join("cpu.weight")).or(fs::read_to_string(folder.join("cpu.shares")));
            text.unwrap().trim().parse().unwrap()
        };
        assert_eq!(weight(own.parent().unwrap()) * 2, weight(&own));
    }
}

#[tokio::test]
async fn shared_memory_cannot_crowd_out_the_proxy() {
    let rig = Rig::new();
    let sandbox = rig.runtime.start(Spec { memory_bytes: 64 << 20, ..rig.spec(Files::Fresh) }).await.unwrap();
    assert!(sh(&sandbox, "head -c 100M /dev/zero >/dev/shm/big").await.contains("No space left"));
    assert_eq!(sh(&sandbox, "stat -c %s /dev/shm/big").await, (16 << 20).to_string());
}

#[tokio::test]
async fn processes_are_capped() {
    let rig = Rig::new();
    let sandbox = rig.start(Files::Fresh).await;
    let count = "#include <pthread.h>
        #include <stdio.h>
        #include <unistd.h>
        static void *rest(void *none) { pause(); return none; }
        int main(void) {
            pthread_t thread; pthread_attr_t small; int count = 0;
            pthread_attr_init(&small);
            pthread_attr_setstacksize(&small, 128 << 10);
            while (count < 5000 && !pthread_create(&thread, &small, rest, 0)) count++;
            printf(\"%d\", count);
        }";
    let count: u32 = run_c(&sandbox, count).await.parse().unwrap();
    assert!((1000..4096).contains(&count), "{count} threads");
    assert_eq!(sh(&sandbox, "echo $((6*7))").await, "42");
}

#[tokio::test]
async fn a_bad_spec_is_refused_before_anything_is_made() {
    let rig = Rig::new();
    let spec = || rig.spec(Files::Fresh);
    let env = |name: &str, value: &str| Spec { env: vec![(name.into(), value.into())], ..spec() };
    let named = |name: &str| Spec { name: name.into(), ..spec() };
    let bad = [env("", "x"), env("A=B", "x"), env("A", "x\0")];
    for spec in bad.into_iter().chain([named(""), named(".."), named("a/b"), Spec { memory_bytes: 4096, ..spec() }]) {
        assert!(matches!(rig.runtime.start(spec).await, Err(Error::Invalid(_))));
    }
    assert!(matches!(rig.runtime.remove_files("../roots").await, Err(Error::Invalid(_))));
    assert_eq!(rig.list("roots"), [""; 0]);
}

#[tokio::test]
async fn the_largest_limits_are_accepted() {
    let rig = Rig::new();
    let spec = Spec { memory_bytes: u64::MAX, disk_bytes: u64::MAX, ..rig.spec(Files::Fresh) };
    assert_eq!(sh(&rig.runtime.start(spec).await.unwrap(), "echo $((6*7))").await, "42");
}

#[tokio::test]
async fn the_doctor_tells_hard_limits_from_sampled_ones() {
    let rig = Rig::new();
    let _sandbox = rig.start(Files::Fresh).await;
    let limits = |folder: &PathBuf| names(folder).iter().any(|file| file.starts_with("memory.max"));
    let hard = cgroups_of(rig.init()).iter().any(limits);

    let findings = diagnose(rig.host.path(), &Lent::default()).await;
    let verdicts: Vec<_> = findings.iter().map(|finding| (finding.topic, finding.verdict)).collect();
    let good = Verdict::Good;
    let memory = if hard { Verdict::Good } else { Verdict::Weaker };
    // What an ordinary user gets depends on the host's `/etc/subuid`.
    let owners = if rustix::process::geteuid().is_root() { good } else { findings[6].verdict };
    let expected = [
        ("namespaces", good),
        ("seccomp", good),
        ("memory", memory),
        ("processes", good),
        ("cpu", if cpu_cgroup(&rig).is_some() { good } else { Verdict::Weaker }),
        ("disk", good),
        ("owners", owners),
        ("lent", good),
    ];
    assert_eq!(verdicts, expected, "{findings:#?}");
    assert_eq!(names(rig.host.path()), ["data"]);
}
