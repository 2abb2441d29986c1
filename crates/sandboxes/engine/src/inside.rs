//! This program in a container of another engine's: it opens the link, reads the start request, and becomes the proxy.

mod listen;
mod stop;

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Resource, Rlimit, WaitOptions, set_dumpable_behavior, setrlimit};
use rustix::stdio;
use towline_init::Config;
use towline_runtime::{GITCONFIG, HOME, variables};
use uuid::Uuid;

use crate::bundle::{self, FLAG};
use crate::engine::KEPT;
use crate::handshake::{Answer, StartRequest, VERSION};
use crate::isolation::{self, POLICY_WAIT, Report};
use crate::rootfs::Rootfs;
use crate::tls::KeyPair;

/// The link is the standard input and output.
pub const ATTACHED: &str = "attached";
/// The link is the first TLS connection with the server's key, whose fingerprint follows.
pub const LISTEN: &str = "listen";
/// A pod's init container: it proves the pod's isolation, copies the bundle to its folder, and makes the pod's key.
pub const INIT_POD: &str = "init-pod";
/// What a proxy of another version says.
pub const UNKNOWN_ARGUMENTS: &str = "its arguments are not this version's";

/// In the bundle's folder. The pod's key is made from it.
const SECRET: &str = "secret";
/// The kubelet copies it to the pod's status.
const TERMINATION_MESSAGE: &str = "/dev/termination-log";
/// Where the root's changes are saved. It is in one of the [`KEPT`] folders.
const ROOTFS_FOLDER: &str = "/.towline/rootfs";
/// Too small for a core file, and the one value at which the kernel does not pipe a dump to a program on the host.
const CORE_BYTES_MAX: u64 = 1;
/// Mounts of these kinds take nothing from a disk.
const DISKLESS: [&str; 8] = ["proc", "sysfs", "tmpfs", "devtmpfs", "devpts", "mqueue", "cgroup", "cgroup2"];

/// If an engine started this process as a sandbox's proxy, becomes that and never returns. Call it first in `main`.
pub fn enter_if_proxy() {
    if std::env::args_os().nth(1).is_none_or(|first| first != FLAG) {
        return;
    }
    let arguments: Vec<_> = std::env::args_os().skip(2).map(|word| word.to_string_lossy().into_owned()).collect();
    stop::exit_on_request();
    let ended = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [INIT_POD] => init_pod(),
        _ if std::process::id() != 1 => Err(io::Error::other("it runs only as PID 1 of a container")),
        [ATTACHED] => attached().and_then(serve),
        [LISTEN, fingerprint] => listen(fingerprint).and_then(serve),
        _ => Err(io::Error::other(UNKNOWN_ARGUMENTS)),
    };
    if let Err(error) = &ended {
        eprintln!("Towline's proxy failed: {error}");
    }
    std::process::exit(ended.is_err().into())
}

fn init_pod() -> io::Result<()> {
    let unreachable = isolation::prove(listen::bind()?, POLICY_WAIT)?;
    for (name, path) in bundle::files() {
        let target = Path::new(bundle::FOLDER).join(name);
        io::copy(
            &mut File::open(path)?,
            &mut File::options().write(true).create(true).truncate(true).mode(0o755).open(target)?,
        )?;
    }
    let secret = Uuid::new_v4().to_string();
    fs::write(Path::new(bundle::FOLDER).join(SECRET), &secret)?;
    let report = Report { unreachable, fingerprint: KeyPair::from_secret(&secret).fingerprint() };
    fs::write(TERMINATION_MESSAGE, serde_json::to_vec(&report)?)
}

fn attached() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok((stdio::stdin().try_clone_to_owned()?, stdio::stdout().try_clone_to_owned()?))
}

fn listen(fingerprint: &str) -> io::Result<(OwnedFd, OwnedFd)> {
    let key = KeyPair::from_secret(&fs::read_to_string(Path::new(bundle::FOLDER).join(SECRET))?);
    let link = listen::accept_link(listen::bind()?, key.acceptor(fingerprint)?)?;
    Ok((link.as_fd().try_clone_to_owned()?, link.into()))
}

fn serve((input, output): (OwnedFd, OwnedFd)) -> io::Result<()> {
    let input = File::from(input);
    let mut output = File::from(output);
    let mut line = String::new();
    // The server sends no more until it has the answer, so the buffer takes nothing of the link's.
    BufReader::new(&input).read_line(&mut line)?;
    let prepared = prepare(serde_json::from_str(&line)?);
    let answer = match &prepared {
        Ok((_, rootfs)) => Answer::Ready { last_loss: rootfs.last_loss },
        Err(error) => Answer::Failed(error.to_string()),
    };
    output.write_all(format!("{}\n", serde_json::to_string(&answer)?).as_bytes())?;
    let (config, rootfs) = prepared?;

    let stop = stop::requested()?;
    rootfs.mark_unsaved();
    let served = config.serve_until(input.into(), output.into(), stop);
    end_all_processes();
    rootfs.save().and(served)
}

fn end_all_processes() {
    // SAFETY: `kill` has no preconditions. As PID 1 of a container, this process reaches only the container's.
    unsafe { libc::kill(-1, libc::SIGKILL) };
    while matches!(rustix::process::wait(WaitOptions::empty()), Ok(_) | Err(Errno::INTR)) {}
}

fn prepare(
    StartRequest { version, env, memory_bytes, disk_bytes, is_woken }: StartRequest,
) -> io::Result<(Config, Rootfs)> {
    if version != VERSION {
        let cause =
            format!("it is of version {VERSION}, and the server of {version}: set TOWLINE_PROXY_IMAGE to match");
        return Err(io::Error::other(cause));
    }
    let null = File::options().read(true).write(true).open("/dev/null")?;
    stdio::dup2_stdin(&null)?;
    stdio::dup2_stdout(&null)?;
    setrlimit(Resource::Core, Rlimit { current: Some(CORE_BYTES_MAX), maximum: Some(CORE_BYTES_MAX) }).ok();
    let oom_score_adj = File::options().write(true).open("/proc/self/oom_score_adj").ok();
    // Commands run as the proxy's user. This keeps them from its memory and its descriptors, the link among them.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // An earlier instance may have put anything in the way, which must not keep its files from being reached.
    seed_home().ok();
    let mounts = mounts()?;
    let mut rootfs = Rootfs::restore(Path::new("/"), outside_the_root(&mounts), Path::new(ROOTFS_FOLDER), is_woken)
        .map_err(|error| io::Error::other(format!("cannot list the image's files: {error}")))?;
    let config = Config {
        env: variables(image_variables().into_iter().chain(env)),
        disk_bytes,
        written: None,
        image_files: Some(std::mem::take(&mut rootfs.image_files)),
        mounts: writable_on_disk(&mounts),
        volumes: Vec::new(),
        program_folder: std::env::current_dir().ok().filter(|folder| folder.parent().is_some()),
        memory_bytes,
        sample_memory: true,
        oom_score_adj,
    };
    Ok((config, rootfs))
}

fn seed_home() -> io::Result<()> {
    fs::create_dir_all(HOME)?;
    File::create_new(Path::new(HOME).join(".gitconfig"))?.write_all(GITCONFIG.as_bytes())
}

/// This process's, less what engines add: the API server's address, and the proxies of Podman's own host.
fn image_variables() -> BTreeMap<String, String> {
    let is_added = |name: &str| {
        let name = name.to_uppercase();
        name.starts_with("KUBERNETES_")
            || ["TERM", "HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "ALL_PROXY", "NO_PROXY"].contains(&name.as_str())
    };
    let all = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let mut variables = towline_runtime::image_variables(&Vec::from_iter(all.filter(|(name, _)| !is_added(name))));
    // The image's home is not on a volume.
    variables.insert("HOME".into(), HOME.into());
    variables
}

struct Mount {
    path: PathBuf,
    is_writable: bool,
    is_on_disk: bool,
}

/// All but the root.
fn mounts() -> io::Result<Vec<Mount>> {
    let table = fs::read("/proc/self/mounts")?;
    let table = String::from_utf8_lossy(&table);
    let mounts = table.lines().filter_map(|line| {
        let [_, path, kind, options, ..] = Vec::from_iter(line.split(' '))[..] else { return None };
        (path != "/").then(|| Mount {
            path: path.replace("\\040", " ").into(),
            is_writable: options.split(',').any(|option| option == "rw"),
            is_on_disk: !DISKLESS.contains(&kind),
        })
    });
    Ok(mounts.collect())
}

/// The kept folders, an image's own volumes, and files such as `/etc/hosts`.
fn writable_on_disk(mounts: &[Mount]) -> Vec<File> {
    let opened =
        mounts.iter().filter(|mount| mount.is_writable && mount.is_on_disk).flat_map(|it| File::open(&it.path));
    opened.filter(|mount| mount.metadata().is_ok_and(|status| status.is_dir() || status.is_file())).collect()
}

/// What the engine keeps or supplies. An image's own volumes, and a `/tmp` in memory, are saved with the root.
fn outside_the_root(mounts: &[Mount]) -> HashSet<PathBuf> {
    let named = KEPT.map(|(_, path)| path).into_iter().chain(["/proc", "/sys", "/dev", "/run/secrets"]);
    let supplied = mounts.iter().filter(|mount| !mount.is_writable || !mount.path.is_dir());
    named.flat_map(fs::canonicalize).chain(supplied.map(|mount| mount.path.clone())).collect()
}
