//! A sandbox as a poor host would give it: no cgroup, a nearly full disk, and few inotify watches.
//!
//! The runtime offers none of these on request, so this has a launcher of its own. Its root is a tmpfs.

use std::fs;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};

use rustix::mount::{MountFlags, mount, mount_bind_recursive};
use rustix::thread::UnshareFlags;
use tempfile::TempDir;
use towline_init::Config;
use towline_link::Link;

const ROOT_VARIABLE: &str = "TOWLINE_TEST_BARE_ROOT";
pub const MEMORY_BYTES: u64 = 64 << 20;
pub const WATCHES: usize = 20;
/// 16 MiB more than the proxy's reserve.
const ROOT_OPTIONS: &std::ffi::CStr = c"size=272m";

pub struct Bare {
    pub link: Link,
    launcher: Child,
    _root: TempDir,
}

impl Bare {
    pub async fn new() -> Bare {
        let root = tempfile::tempdir().unwrap();
        let (ours, theirs) = UnixStream::pair().unwrap();
        let launcher = Command::new(std::env::current_exe().unwrap())
            .env(ROOT_VARIABLE, root.path())
            .stdin(OwnedFd::from(theirs))
            .spawn()
            .unwrap();
        ours.set_nonblocking(true).unwrap();
        let link = Link::connect(tokio::net::UnixStream::from_std(ours).unwrap()).await.unwrap();
        Bare { link, launcher, _root: root }
    }
}

/// Needs the multi-threaded runtime. It would hang if the proxy outlived its link.
impl Drop for Bare {
    fn drop(&mut self) {
        self.link.close();
        tokio::task::block_in_place(|| self.launcher.wait()).unwrap();
    }
}

pub fn enter_if_launcher() {
    let Some(root) = std::env::var_os(ROOT_VARIABLE) else { return };
    let user = rustix::process::getuid().as_raw();
    let group = rustix::process::getgid().as_raw();
    let namespaces = UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWNET;
    // SAFETY: the descriptor table is not among what is unshared.
    unsafe { rustix::thread::unshare_unsafe(namespaces) }.unwrap();
    fs::write("/proc/self/setgroups", "deny").unwrap();
    fs::write("/proc/self/uid_map", format!("0 {user} 1")).unwrap();
    fs::write("/proc/self/gid_map", format!("0 {group} 1")).unwrap();
    // SAFETY: this process has one thread.
    if unsafe { libc::fork() } != 0 {
        rustix::process::wait(rustix::process::WaitOptions::empty()).unwrap();
        std::process::exit(0);
    }

    mount("tmpfs", &root, "tmpfs", MountFlags::empty(), ROOT_OPTIONS).unwrap();
    std::env::set_current_dir(&root).unwrap();
    for name in ["usr", "bin", "lib", "lib64", "dev", "proc", "workspace"] {
        fs::create_dir(name).unwrap();
        let source = Path::new("/").join(name);
        if name == "proc" {
            mount("proc", name, "proc", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None).unwrap();
        } else if name != "workspace" && source.exists() {
            mount_bind_recursive(&source, name).unwrap();
        }
    }
    rustix::process::chroot(".").unwrap();
    // This limit belongs to the new user namespace.
    fs::write("/proc/sys/user/max_inotify_watches", WATCHES.to_string()).unwrap();

    let link = std::io::stdin().as_fd().try_clone_to_owned().unwrap().into();
    let env = vec![("PATH".into(), "/usr/bin:/bin".into())];
    let config = Config {
        mounts: Vec::new(),
        env,
        disk_bytes: u64::MAX,
        written: None,
        image_files: None,
        volumes: vec![],
        program_folder: None,
        memory_bytes: MEMORY_BYTES,
        sample_memory: true,
        oom_score_adj: None,
    };
    towline_init::serve(link, config, Vec::new(), false)
}
