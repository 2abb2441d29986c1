//! Memory and processes, whether a cgroup enforces them or not.

use towline_sandbox::{Error, Files, Lent, Spec, Verdict, diagnose};

use crate::rig::{Rig, cgroups_of, names, run_c, sh};

#[tokio::test]
async fn a_command_past_the_memory_limit_dies_alone() {
    let rig = Rig::new();
    let sandbox = rig.runtime.start(Spec { memory_bytes: 64 << 20, ..rig.spec(Files::Fresh) }).await.unwrap();
    sh(&sandbox, "head -c 2G /dev/zero | tail >/dev/null && touch survived").await;
    assert_eq!(sh(&sandbox, "ls; echo $((6*7))").await, "42");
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
    let limits = |folder: &std::path::PathBuf| names(folder).iter().any(|file| file.starts_with("memory.max"));
    let hard = cgroups_of(rig.init()).iter().any(limits);

    let findings = diagnose(rig.host.path(), &Lent::default()).await;
    let verdicts: Vec<_> = findings.iter().map(|finding| (finding.topic, finding.verdict)).collect();
    let (good, memory) = (Verdict::Good, if hard { Verdict::Good } else { Verdict::Weaker });
    // What an ordinary user gets depends on the host's `/etc/subuid`.
    let owners = if rustix::process::geteuid().is_root() { good } else { findings[5].verdict };
    let expected = [
        ("namespaces", good),
        ("seccomp", good),
        ("memory", memory),
        ("processes", good),
        ("disk", good),
        ("owners", owners),
        ("lent", good),
    ];
    assert_eq!(verdicts, expected, "{findings:#?}");
    assert_eq!(names(rig.host.path()), ["data"]);
}
