//! What a sandbox can see and do.

use std::fs;
use std::os::fd::AsRawFd;

use towline_runtime::{Files, Runtime, Spec};

use crate::rig::{Rig, names, run_c, sh};

#[tokio::test]
async fn root_inside_is_not_root_outside() {
    let rig = Rig::new();
    let sandbox = rig.start(Files::Fresh).await;
    assert_eq!(sh(&sandbox, "id -un; id -gn; uname -n").await, "root\nroot\ntowline");
    for map in ["uid_map", "gid_map"] {
        let map = fs::read_to_string(format!("/proc/{}/{map}", rig.init())).unwrap();
        let [inside, outside, _] = map.split_whitespace().collect::<Vec<_>>().try_into().unwrap();
        assert_eq!(inside, "0");
        assert_ne!(outside, "0");
    }
    let status = sh(&sandbox, "cat /proc/self/status").await;
    for line in ["CapEff:\t00000000000004fb", "CapBnd:\t00000000000004fb", "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(status.contains(line), "{line} is not in {status}");
    }
}

#[tokio::test]
async fn every_namespace_is_its_own() {
    let rig = Rig::new();
    let sandbox = rig.start(Files::Fresh).await;
    for kind in ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"] {
        let link = format!("/proc/self/ns/{kind}");
        let inside = sh(&sandbox, &format!("readlink {link}")).await;
        assert!(inside.starts_with(kind), "{inside}");
        assert_ne!(inside, fs::read_link(link).unwrap().to_str().unwrap());
    }
}

#[tokio::test]
async fn nothing_of_the_server_comes_along() {
    let rig = Rig::new();
    // Unlike the standard library's, this descriptor survives an exec.
    let secret = rustix::io::dup(fs::File::open(rig.write("secret", "")).unwrap()).unwrap();
    let env = vec![("TERM".into(), "xterm".into()), ("MINE".into(), "a b".into())];
    let sandbox = rig.runtime.start(Spec { env, ..rig.spec(Files::Fresh) }).await.unwrap();

    let variables = sh(&sandbox, "env | cut -d= -f1 | grep -vxE '_|PWD|OLDPWD|SHLVL' | sort | tr '\n' ' '").await;
    assert_eq!(variables, "GIT_EDITOR GIT_PAGER GIT_TERMINAL_PROMPT HOME LANG LOGNAME MINE PAGER PATH SHELL TERM USER");
    assert_eq!(sh(&sandbox, "echo $TERM $MINE").await, "xterm a b");
    assert!(sh(&sandbox, &format!("ls /proc/self/fd/{}", secret.as_raw_fd())).await.contains("No such file"));
    for path in [rig.path("data").to_str().unwrap(), "/root", "/home", "/opt", "/etc/shadow", "/etc/ssl/private"] {
        assert!(sh(&sandbox, &format!("ls {path}")).await.contains("No such file"), "{path} is visible");
    }
}

#[tokio::test]
async fn the_network_is_a_loopback_of_its_own() {
    let rig = Rig::new();
    let sandbox = rig.start(Files::Fresh).await;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let answer = sh(&sandbox, &format!("exec 3<>/dev/tcp/localhost/{}", listener.local_addr().unwrap().port())).await;
    assert!(answer.contains("Connection refused"), "{answer}");
    assert_eq!(sh(&sandbox, "tail -n +2 /proc/net/route").await, "");
    let bind = "#include <netinet/in.h>
        #include <stdio.h>
        int main(void) {
            struct sockaddr_in at = { AF_INET, htons(443), { htonl(INADDR_LOOPBACK) } };
            printf(\"%d\", bind(socket(AF_INET, SOCK_STREAM, 0), (void *)&at, sizeof at));
        }";
    assert_eq!(run_c(&sandbox, bind).await, "0");
}

#[tokio::test]
async fn only_its_own_folders_can_be_written() {
    let rig = Rig::new();
    let sandbox = rig.start(Files::Fresh).await;
    assert_eq!(sh(&sandbox, "ls -A /workspace; touch /workspace/a /tmp/a /dev/shm/a ~/a /a && echo ok").await, "ok");
    for path in ["/usr/new", "/etc/new", "/etc/passwd", "/dev/new"] {
        assert!(sh(&sandbox, &format!("touch {path}")).await.contains("Read-only"), "{path} can be written");
    }
    assert_eq!(sh(&sandbox, "(echo other >/proc/sys/kernel/hostname) 2>/dev/null; uname -n").await, "towline");
    let mounts = sh(&sandbox, "cut -d' ' -f5,6 /proc/self/mountinfo").await;
    let mut writable: Vec<_> = mounts.lines().filter_map(|line| line.split_once(" rw")).map(|(at, _)| at).collect();
    writable.sort();
    assert_eq!(writable, ["/", "/dev/pts", "/dev/shm", "/proc"]);
    assert!(mounts.lines().all(|line| line.contains("nosuid")), "{mounts}");
}

#[tokio::test]
async fn everyday_tools_work() {
    let rig = Rig::new();
    let sandbox = rig.start(Files::Fresh).await;
    let commit = "git init -q && git commit -q --allow-empty -m first && git log --format='%an %s'";
    assert_eq!(sh(&sandbox, commit).await, "Towline first");
    assert_eq!(sh(&sandbox, "cat <(echo a); echo b >/dev/null; head -c 3 /dev/urandom | wc -c").await, "a\n3");
    assert_eq!(sh(&sandbox, "exec 3<>/dev/ptmx && ls /dev/pts").await, "0\nptmx");
    let nproc = std::process::Command::new("nproc").env_remove("OMP_NUM_THREADS").output().unwrap().stdout;
    assert_eq!(sh(&sandbox, "nproc").await.as_bytes(), nproc.trim_ascii());
    assert_eq!(names(&rig.path("data/sandboxes/roots").join(&rig.name).join("workspace")), [".git"]);
}

#[tokio::test]
async fn the_walls_cannot_be_moved_nor_the_proxy_traced() {
    let rig = Rig::new();
    let sandbox = rig.start(Files::Fresh).await;
    let expected = "unshare EPERM\nclone EPERM\nclone3 ENOSYS\nmount EPERM\numount EPERM\nchroot EPERM\nkeyctl EPERM\n\
                    io_uring ENOSYS\nvsock EAFNOSUPPORT\ntiocsti EPERM\ntrace_proxy EPERM\nproxy_memory EACCES\n\
                    proxy_program EACCES\ntrace_child ok";
    assert_eq!(run_c(&sandbox, include_str!("walls.c")).await, expected);
    assert_eq!(sh(&sandbox, "kill -KILL 1; kill -STOP 1; cat /proc/keys 2>/dev/null; echo alive").await, "alive");
}
