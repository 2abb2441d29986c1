//! What a sandbox sees, of the image `host` or of another, written down as steps for a launcher.

mod credentials;
mod layered;
mod lent;
mod packages;
mod system;
mod toolchains;
mod view;

use std::collections::BTreeMap;
use std::path::Path;

pub use self::layered::ImageRoot;
pub use self::lent::Lent;
use self::view::View;
use crate::mount::Source;
use crate::plan::{Action, HOSTNAME, Step};
use crate::{Error, Mount, Spec};

/// Not under `/root` or `/home`, where lent folders keep their own paths.
pub const HOME: &str = "/towline/home";
pub(crate) const WORKSPACE: &str = "/workspace";
const PROXY_STATE: &str = "/.towline";
const SYSTEM_PATH: [&str; 6] = ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// `/etc` and `/dev` hold only a few lines of text, links and mount points.
const SCAFFOLD_BYTES_MAX: u64 = 1 << 20;
/// `/dev/shm` may take this fraction of the memory. Killing a command does not free it, so it must never crowd out
/// the proxy.
const SHM_MEMORY_DIVISOR: u64 = 4;
/// The host's supply of pseudo-terminals, 4096 by default, is shared by all.
const TERMINALS_MAX: u32 = 256;

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];
const PROC_PROTECTED: [&str; 5] = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs"];
const PROC_HIDDEN: [&str; 7] =
    ["/proc/kcore", "/proc/keys", "/proc/cmdline", "/proc/timer_list", "/proc/sched_debug", "/proc/acpi", "/proc/scsi"];

pub const GITCONFIG: &str = "[user]\n\tname = Towline\n\temail = towline@localhost\n[safe]\n\tdirectory = *\n\
                         [init]\n\tdefaultBranch = main\n";

/// Nobody is at a terminal, so nothing may page, prompt or open an editor.
const VARIABLES: [(&str, &str); 10] = [
    ("HOME", HOME),
    ("USER", "root"),
    ("LOGNAME", "root"),
    ("SHELL", "/bin/bash"),
    ("LANG", "C.UTF-8"),
    ("TERM", "dumb"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_EDITOR", "true"),
];

/// Whether `path` is one that the sandbox's walls rest on, and that nothing may be mounted over.
pub(crate) fn is_walled(path: &Path) -> bool {
    path.parent().is_none() || ["/proc", "/sys", "/dev", PROXY_STATE].iter().any(|own| path.starts_with(own))
}

/// Nothing at or under a `secret` path is shown, wherever it lies.
pub(crate) fn steps(spec: &Spec, secret: &[&Path]) -> Result<Vec<Step>, Error> {
    let mut view = View::default();
    secret.iter().for_each(|path| view.hide(path));
    let mut steps = spec.image.as_ref().map_or_else(own_folders, |image| image.own_files(spec.files));
    steps.extend(dev(spec.memory_bytes));
    steps.extend(proc());
    system::show_processors(&mut view);
    if spec.image.is_none() {
        steps.extend(etc());
        system::show(&mut view);
        spec.lent.show(&mut view, spec.online);
    }
    steps.extend(view.into_steps());

    let mut mounts: Vec<_> = spec.mounts.iter().collect();
    mounts.sort_by_key(|mount| &mount.target);
    for Mount { source, target } in mounts {
        steps.push(mount(source, secret)?.through_links(target));
    }
    // After the mounts, which may need a place in it.
    steps.extend(spec.image.is_none().then(|| Action::Seal.at("/etc")));
    Ok(steps)
}

pub(crate) fn environment(spec: &Spec) -> Vec<(String, String)> {
    let mut variables: BTreeMap<_, _> = VARIABLES.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    variables.extend(spec.image.as_ref().map_or_else(|| spec.lent.environment(spec.online), ImageRoot::environment));
    variables.extend(spec.env.iter().cloned());
    variables.into_iter().collect()
}

/// The variables of a sandbox on another engine, from its image's and its own. The home is one that a park keeps.
pub fn variables_over(image: Vec<(String, String)>, own: Vec<(String, String)>) -> Vec<(String, String)> {
    let mut variables: BTreeMap<_, _> = VARIABLES.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    variables.extend(ImageRoot { layers: Vec::new(), env: image, working_folder: None }.environment());
    variables.insert("HOME".into(), HOME.into());
    variables.extend(own);
    variables.into_iter().collect()
}

fn mount(source: &Source, secret: &[&Path]) -> Result<Action, Error> {
    let folder = match source {
        Source::Folder(folder) => folder,
        Source::Volume { files, inside, bytes } => {
            return Ok(Action::Volume { source: files.to_path_buf(), inside: inside.clone(), bytes: *bytes });
        }
    };
    let mut view = View::default();
    view.show(folder, folder);
    credentials::hide(&mut view, folder);
    secret.iter().for_each(|path| view.hide(path));
    let refusal =
        || Error::Invalid(format!("cannot mount {folder:?}: it is gone, or lies in the server's data folder"));
    view.into_steps().pop().map(|step| step.action).ok_or_else(refusal)
}

fn hosts() -> String {
    format!("127.0.0.1 localhost {HOSTNAME}\n::1 localhost ip6-localhost\n")
}

fn own_folders() -> Vec<Step> {
    vec![
        Action::Folder { mode: 0o755 }.at(WORKSPACE),
        Action::Folder { mode: 0o1777 }.at("/tmp"),
        Action::Folder { mode: 0o1777 }.at("/var/tmp"),
        Action::Folder { mode: 0o755 }.at(PROXY_STATE),
        Action::Seed { text: GITCONFIG.into() }.at(Path::new(HOME).join(".gitconfig")),
    ]
}

fn dev(memory_bytes: u64) -> Vec<Step> {
    let mut steps = vec![Action::Tmpfs { bytes: SCAFFOLD_BYTES_MAX, mode: 0o755 }.at("/dev")];
    steps.extend(DEVICES.map(|path| Action::Device { source: path.into() }.at(path)));
    steps.extend(DEVICE_LINKS.map(|(path, to)| Action::Link { to: to.into() }.at(path)));
    steps.push(Action::Terminals { count: TERMINALS_MAX }.at("/dev/pts"));
    steps.push(Action::Tmpfs { bytes: memory_bytes / SHM_MEMORY_DIVISOR, mode: 0o1777 }.at("/dev/shm"));
    steps.push(Action::Seal.at("/dev"));
    steps
}

fn proc() -> Vec<Step> {
    let mut steps = vec![Action::Proc.at("/proc")];
    steps.extend(PROC_PROTECTED.map(|path| Action::Protect.at(path)));
    steps.extend(PROC_HIDDEN.map(|path| Action::Hide.at(path)));
    steps
}

/// Made anew in memory at each start, so it follows the host and costs the disk nothing.
fn etc() -> Vec<Step> {
    let seed = |path: &str, text: String| Action::Seed { text }.at(path);
    vec![
        Action::Tmpfs { bytes: SCAFFOLD_BYTES_MAX, mode: 0o755 }.at("/etc"),
        seed("/etc/passwd", format!("root:x:0:0:root:{HOME}:/bin/bash\nnobody:x:65534:65534:nobody:/:/bin/false\n")),
        seed("/etc/group", "root:x:0:\nnogroup:x:65534:\n".into()),
        seed("/etc/hostname", format!("{HOSTNAME}\n")),
        seed("/etc/hosts", hosts()),
        seed("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n".into()),
        Action::Link { to: "/proc/self/mounts".into() }.at("/etc/mtab"),
    ]
}
