//! What a sandbox sees, of the image `host` or of another, written down as steps for a launcher.

pub(crate) mod credentials;
mod layered;
mod lent;
mod loan;
mod packages;
mod system;
mod toolchains;
mod view;

use std::path::Path;

use towline_runtime::{
    Error, GITCONFIG, HOME, HOSTNAME, Image, Mount, MountSource, PROXY_STATE, SHM_MEMORY_DIVISOR, SYSTEM_PATH, Spec,
    WORKSPACE, image_variables, is_reserved, variables,
};

pub(crate) use self::layered::layers_from;
pub use self::lent::Lent;
use self::view::View;
use crate::plan::{Action, Step};

/// Where `pip`, `cargo` and `go` install programs inside a sandbox, relative to its home.
const HOME_PATH: [&str; 3] = [".local/bin", ".cargo/bin", "go/bin"];

/// `/etc` and `/dev` hold only a few lines of text, links and mount points.
const SCAFFOLD_BYTES_MAX: u64 = 1 << 20;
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

/// Nothing at or under a `secret` path is shown, wherever it lies.
pub(crate) fn steps(spec: &Spec, secret: &[&Path]) -> Result<Vec<Step>, Error> {
    let mut view = View::default();
    secret.iter().for_each(|path| view.hide(path));
    let mut steps = spec.image.layers().map_or_else(own_folders, |image| layered::own_files(image, spec.files));
    steps.extend(dev(spec.memory_bytes));
    steps.extend(proc());
    system::show_processors(&mut view);
    if let Image::Host(host) = &spec.image {
        steps.extend(etc());
        system::show(&mut view);
        host.shown.iter().for_each(|(source, at)| view.show(source, at));
        host.caches.iter().for_each(|(source, at)| view.show_cache(source, at));
        host.hidden.iter().for_each(|path| view.hide(path));
    }
    steps.extend(view.into_steps());

    let tree = if let Image::Host(host) = &spec.image { host.working_tree.as_deref() } else { None };
    let mut mounts: Vec<_> = spec.mounts.iter().filter(|mount| Some(&*mount.target) != tree).collect();
    mounts.sort_by_key(|mount| &mount.target);
    for Mount { source, target } in mounts {
        steps.push(mount(source, secret)?.through_links(target));
    }
    steps.extend(tree.and_then(|tree| lead_to_workspace(tree, &steps)));
    // After the mounts, which may need a place in it.
    steps.extend(spec.image.layers().is_none().then(|| Action::Seal.at("/etc")));
    Ok(steps)
}

/// Makes the path of the user's working tree lead to the agent's copy, unless the sandbox needs that path otherwise.
fn lead_to_workspace(tree: &Path, steps: &[Step]) -> Option<Step> {
    let is_taken =
        is_reserved(tree) || tree.starts_with(WORKSPACE) || steps.iter().any(|step| step.path.starts_with(tree));
    let is_shown = |step: &Step| matches!(step.action, Action::Bind { .. }) && tree.starts_with(&step.path);
    // With a link, each file keeps one real path, which tools such as Node and pytest go by.
    let action =
        if steps.iter().any(is_shown) { Action::CoverWithWorkspace } else { Action::Link { to: WORKSPACE.into() } };
    (!is_taken).then(|| action.at(tree))
}

pub(crate) fn environment(spec: &Spec) -> Vec<(String, String)> {
    let mut overrides = Vec::new();
    match &spec.image {
        Image::Host(host) => {
            overrides.push(("PATH".to_owned(), search_path(&[])));
            overrides.extend_from_slice(&host.variables);
        }
        Image::Layers(image) => overrides.extend(image_variables(&image.env)),
        Image::Reference(_) => {}
    }
    variables(overrides.into_iter().chain(spec.env.iter().cloned()))
}

/// The `PATH` on the image `host`: the `first` entries, and then the usual ones.
fn search_path(first: &[String]) -> String {
    let usual = SYSTEM_PATH.map(String::from).into_iter().chain(HOME_PATH.map(|place| format!("{HOME}/{place}")));
    let mut path = Vec::new();
    for entry in first.iter().cloned().chain(usual) {
        if !path.contains(&entry) {
            path.push(entry);
        }
    }
    path.join(":")
}

fn mount(source: &MountSource, secret: &[&Path]) -> Result<Action, Error> {
    let folder = match source {
        MountSource::Folder(folder) => folder,
        MountSource::Volume { files, inside, bytes } => {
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
