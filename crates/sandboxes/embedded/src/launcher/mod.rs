//! The privileged set-up, in a single-threaded process that is forked from a template.
//!
//! The launcher clones PID 1 as its own sibling, maps its ids, and exits. PID 1 builds its root, gives up its
//! privileges and becomes the proxy, all without an exec.

mod mount_point;
mod mounts;
mod namespaces;
mod overlay;
mod privileges;
mod seccomp;
mod template;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use rustix::stdio;
use rustix::thread::UnshareFlags;
use towline_runtime::{During, Error};

use self::mounts::HostTrees;
use self::namespaces::CachedThreadId;
use self::overlay::Layers;
use self::template::Returned;
use crate::executable::{LAUNCHER_VARIABLE, PROCESS_NAME};
use crate::ids::Ids;
use crate::plan::{Plan, Report};
use crate::userns_task::{USERNS_TASK, UsernsTask};
use crate::{cgroup, checked, ownership, trash};

/// The files of a memory cgroup that tell of kills, on v2 and on v1.
const OOM_COUNTERS: [&str; 3] = ["memory.events", "memory.oom_control", "memory.max_usage_in_bytes"];

/// The arguments of [`towline_init::serve`].
struct Proxy {
    link: UnixStream,
    config: towline_init::Config,
    oom_counters: Vec<File>,
    weighs_processor: bool,
}

/// If this process was started as a launcher, becomes a sandbox and never returns.
///
/// Call it first in `main`, before any thread starts. A test binary calls it from a constructor:
///
/// ```
/// #[ctor::ctor(unsafe)]
/// fn launcher() {
///     towline_embedded::enter_if_launcher();
/// }
/// # fn main() {}
/// ```
pub fn enter_if_launcher() {
    let Some(role) = std::env::var_os(LAUNCHER_VARIABLE) else { return };
    let status = match if role == USERNS_TASK { run_task().map(|()| None) } else { launch() } {
        Ok(Some(Proxy { link, config, oom_counters, weighs_processor })) => {
            towline_init::serve(link, config, oom_counters, weighs_processor)
        }
        Ok(None) => 0,
        Err(error) if role == USERNS_TASK => {
            let _ = writeln!(io::stderr(), "{error}");
            1
        }
        Err(error) => {
            let _ = report(&error.into());
            1
        }
    };
    // SAFETY: `_exit` has no preconditions. `exit` would run the handlers of a program that never started.
    unsafe { libc::_exit(status) }
}

/// Enters a user namespace, and runs the task that the server sends once it has mapped the ids.
fn run_task() -> Result<(), Error> {
    // SAFETY: the table of descriptors stays shared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER) }.during("create a user namespace")?;
    rustix::io::write(rustix::stdio::stdout(), &[0]).during("report to the server")?;
    match serde_json::from_reader(BufReader::new(io::stdin())).during("read the task")? {
        UsernsTask::Nothing => Ok(()),
        UsernsTask::EmptyTrash(folder) => trash::empty_from_inside(&folder),
        UsernsTask::Assign(folder, files) => ownership::apply(&folder, &files, Some),
    }
}

/// Returns with the proxy's arguments in each PID 1, and with nothing in each launcher and at last in the template.
fn launch() -> Result<Option<Proxy>, Error> {
    reset_inherited_state()?;
    let thread_id = CachedThreadId::find();
    let Returned::InLauncher = template::serve().during("fork a launcher")? else { return Ok(None) };
    let plan = read_plan().during("read the plan")?;
    for folder in &plan.cgroups.v1 {
        // Moving just the calling thread skips the lock that every fork on the host takes.
        cgroup::set(folder, "tasks", 0)?;
    }
    // Root can reach other users' folders only from outside the user namespace. Anyone else, and a root without
    // CAP_SYS_ADMIN, can copy mounts only from inside it.
    let trees = matches!(plan.ids, Ids::Range).then(|| HostTrees::copy(&plan.steps).ok()).flatten();

    let (mut mapped, mut tell_mapped) = io::pipe().during("make a pipe")?;
    if let Some(pid) = namespaces::clone_init(plan.cgroups.v2.as_deref())? {
        report(&Report::Started { pid }).during("report to the server")?;
        plan.ids.map(pid).map_err(Error::or_forbidden)?;
        if let Some(trees) = &trees {
            trees.shift_caches(&plan.steps, pid);
        }
        tell_mapped.write_all(&[0]).during("release the sandbox")?;
        return Ok(None);
    }
    thread_id.set(1);
    drop(tell_mapped);
    if mapped.read_exact(&mut [0]).is_err() {
        // The launcher has failed, and a report from here could overtake the one that says why.
        return Ok(None);
    }
    drop(mapped);
    become_sandbox(plan, trees).map(Some)
}

fn become_sandbox(plan: Plan, trees: Option<HostTrees>) -> Result<Proxy, Error> {
    // Still under the server's ids, which the data folder and the toolchains may require.
    let oom_score_adj = File::options().write(true).open("/proc/self/oom_score_adj").ok();
    let cgroups = plan.cgroups.v1.iter().chain(&plan.cgroups.v2);
    let oom_counters =
        cgroups.flat_map(|folder| OOM_COUNTERS.map(|name| folder.join(name))).flat_map(File::open).collect();
    mounts::stop_propagation().map_err(Error::or_forbidden)?;
    let trees = trees.map_or_else(|| HostTrees::copy(&plan.steps), Ok)?;
    let (root, written) = if plan.layers.is_empty() {
        let root = mounts::open_root(&plan.root)?;
        privileges::become_root(plan.ids)?;
        (root, None)
    } else {
        let layers = Layers::open(&plan.root, &plan.layers)?;
        // An overlay works with the ids of whoever mounted it.
        privileges::become_root(plan.ids)?;
        layers.mount().map(|(root, written)| (root, Some(written.into())))?
    };

    namespaces::configure()?;
    let volumes = mounts::build(&root, &plan.steps, trees)?;
    mounts::pivot(root)?;
    privileges::limit_resources()?;
    privileges::drop_capabilities()?;
    seccomp::install()?;

    let link = take_link().during("take over the link")?;
    let Plan { env, program_folder, disk_bytes, memory_bytes, sample_memory, weighs_processor, .. } = plan;
    Ok(Proxy {
        link: link.into(),
        oom_counters,
        weighs_processor,
        config: towline_init::Config {
            env,
            disk_bytes,
            written,
            image_files: None,
            mounts: Vec::new(),
            volumes,
            program_folder,
            memory_bytes,
            sample_memory,
            oom_score_adj,
        },
    })
}

/// Resets the descriptors, signal handlers, umask and name that came from the server.
fn reset_inherited_state() -> Result<(), Error> {
    // SAFETY: nothing in this process owns a descriptor above the standard streams yet.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) }).during("close descriptors")?;
    for signal in 1..=libc::SIGSYS {
        let disposition = if signal == libc::SIGPIPE { libc::SIG_IGN } else { libc::SIG_DFL };
        // SAFETY: no handler is installed.
        unsafe { libc::signal(signal, disposition) };
    }
    rustix::process::umask(0o022.into());
    rustix::thread::set_name(PROCESS_NAME).during("name the process")
}

fn read_plan() -> io::Result<Plan> {
    let mut line = String::new();
    BufReader::new(control()?).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

fn report(report: &Report) -> io::Result<()> {
    control()?.write_all(format!("{}\n", serde_json::to_string(report)?).as_bytes())
}

fn control() -> io::Result<File> {
    Ok(stdio::stdout().try_clone_to_owned()?.into())
}

/// Moves the link to a descriptor that commands do not inherit. Closing the other streams tells the server that
/// set-up is over.
fn take_link() -> io::Result<OwnedFd> {
    let link = stdio::stdin().try_clone_to_owned()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    stdio::dup2_stdin(&null)?;
    stdio::dup2_stderr(&null)?;
    stdio::dup2_stdout(&null)?;
    Ok(link)
}
