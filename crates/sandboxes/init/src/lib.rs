//! The sandbox's end of the link: PID 1, also called the proxy, since it acts there on the server's behalf.
//!
//! One thread runs every task and does the small, local file operations itself. Long jobs get a thread each.

mod call;
mod exec;
mod files;
mod heap;
mod limits;
mod output_folder;
mod ports;
mod process;
mod program;
mod routes;
mod snapshot;
mod threads;
mod tools;
mod transfer;
mod tree;
mod unpack;

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, Semaphore};

pub use self::limits::{Volume, bytes_in};
#[cfg(fuzzing)]
pub use self::program::EventParser;
pub use self::snapshot::fingerprint;
use towline_link::protocol::{self, LINK_WINDOW_BYTES, PIECE_BYTES, STREAM_WINDOW_BYTES};

const WORKSPACE: &str = "/workspace";

pub struct Config {
    /// The whole environment of every command.
    pub env: Vec<(String, String)>,
    /// What may be written outside mounts. It is sampled.
    pub disk_bytes: u64,
    /// If the root is an overlay, a view of its upper layer.
    pub written: Option<File>,
    /// If the root is another engine's, the sorted [`fingerprint`]s of the files that its image has.
    pub image_files: Option<Vec<u64>>,
    /// If the root is another engine's, the writable mounts that count towards `disk_bytes`. Of the root itself, only
    /// what changes from now on counts then.
    pub mounts: Vec<File>,
    pub volumes: Vec<Volume>,
    /// Where the agent program starts, if not in the workspace.
    pub program_folder: Option<PathBuf>,
    pub memory_bytes: u64,
    /// True when no cgroup enforces `memory_bytes`.
    pub sample_memory: bool,
    /// This process's `/proc/self/oom_score_adj`, opened for writing before it became non-dumpable.
    pub oom_score_adj: Option<File>,
}

/// What the proxy knows of the cgroups that it runs in.
struct Cgroup {
    oom_counters: Vec<File>,
    weighs_processor: bool,
}

/// The state that all calls share.
struct Sandbox {
    processes: process::Processes,
    disk: limits::Disk,
    oom: limits::OomCounters,
    program: program::Program,
    program_folder: Option<PathBuf>,
    ports: ports::Listeners,
    inputs: exec::Inputs,
    seen: tools::Seen,
    trees: Semaphore,
    snapshots: snapshot::Snapshots,
    /// Held through an unpack and its clean-up, so that a retry starts after both.
    unpacking: tokio::sync::Mutex<()>,
    call_ended: Notify,
}

/// Serves `link` until it closes, then exits, which ends every process in the sandbox.
///
/// The caller is PID 1 of the sandbox, single-threaded and inside its root, with `/proc` mounted and loopback up.
///
/// `oom_counters` are the files of its memory cgroup that count kills, if it has one. Unless a cgroup
/// `weighs_processor`, the proxy keeps the sandbox's share down itself.
pub fn serve(link: UnixStream, config: Config, oom_counters: Vec<File>, weighs_processor: bool) -> ! {
    protocol::widen_socket(&link);
    exit_with(block_on(async {
        link.set_nonblocking(true)?;
        run(tokio::net::UnixStream::from_std(link)?, config, Cgroup { oom_counters, weighs_processor }).await
    }))
}

impl Config {
    /// As [`serve`], in an engine's container, on a link whose two directions are pipes or sockets of their own.
    ///
    /// It returns when the link closes or `stop` completes. The sandbox's processes still run then, and the caller must
    /// exit.
    pub fn serve_until(self, input: OwnedFd, output: OwnedFd, stop: impl Future<Output = ()>) -> io::Result<()> {
        let cgroup = Cgroup { oom_counters: limits::container_counters(), weighs_processor: true };
        block_on(async {
            rustix::io::ioctl_fionbio(&input, true)?;
            rustix::io::ioctl_fionbio(&output, true)?;
            let input = pipe::Receiver::from_owned_fd_unchecked(input)?;
            let link = tokio::io::join(input, pipe::Sender::from_owned_fd_unchecked(output)?);
            tokio::select! {
                biased;
                () = stop => Ok(()),
                served = run(link, self, cgroup) => served,
            }
        })
    }
}

fn block_on(serving: impl Future<Output = io::Result<()>>) -> io::Result<()> {
    // The process is about to exit, and dropping the runtime would wait for its blocking jobs.
    ManuallyDrop::new(prepare()?).block_on(serving)
}

fn exit_with(served: io::Result<()>) -> ! {
    if let Err(error) = &served {
        let _ = io::Write::write_all(&mut io::stderr(), format!("the sandbox's proxy failed: {error}\n").as_bytes());
    }
    exit(served.is_err().into())
}

fn prepare() -> io::Result<tokio::runtime::Runtime> {
    // The limits kill whatever /proc shows, which anywhere else would be the user's own processes.
    if std::process::id() != 1 || std::fs::read_link("/proc/self").map_err(during("read /proc"))?.as_os_str() != "1" {
        return Err(io::Error::other("it runs only as PID 1 of a PID namespace with a /proc of its own"));
    }
    process::clear_inheritance().map_err(during("list its descriptors"))?;
    heap::tune();
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

async fn run(link: impl AsyncRead + AsyncWrite + Unpin, config: Config, cgroup: Cgroup) -> io::Result<()> {
    tree::OWN_MOUNTS.get_or_init(|| config.mounts.iter().flat_map(files::Status::of).map(|it| it.mount).collect());
    let snapshots =
        snapshot::Snapshots::new(config.written.as_ref(), config.image_files).map_err(during("open its root"))?;
    let sandbox = Arc::new(Sandbox {
        snapshots,
        processes: process::Processes::new(config.env, config.oom_score_adj),
        disk: limits::Disk::new(config.disk_bytes, config.written, config.mounts, config.volumes)
            .map_err(during("inspect its root"))?,
        oom: limits::OomCounters::new(cgroup.oom_counters, config.memory_bytes),
        program: program::Program::default(),
        program_folder: config.program_folder,
        ports: ports::Listeners::new().map_err(during("listen on ports 80 to 82 of its loopback"))?,
        inputs: exec::Inputs::default(),
        seen: tools::Seen::default(),
        trees: Semaphore::new(tree::TREES_MAX),
        unpacking: tokio::sync::Mutex::default(),
        call_ended: Notify::new(),
    });
    tokio::spawn(process::reap(sandbox.clone(), signal(SignalKind::child())?));
    tokio::spawn(limits::watch_disk(sandbox.clone()));
    tokio::spawn(heap::trim_after_calls(sandbox.clone()));
    if config.sample_memory {
        tokio::spawn(limits::watch_memory(sandbox.clone(), config.memory_bytes));
    }
    if !cgroup.weighs_processor {
        tokio::spawn(limits::watch_processor(sandbox.clone()));
    }

    let handshake = h2::server::Builder::new()
        .initial_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(LINK_WINDOW_BYTES)
        .max_frame_size(PIECE_BYTES as u32)
        .max_send_buffer_size(STREAM_WINDOW_BYTES as usize)
        // These two guard against clients that cancel a lot. The only client is the server, which may.
        .max_pending_accept_reset_streams(usize::MAX)
        .max_local_error_reset_streams(None)
        .handshake(link);
    if let Ok(mut connection) = handshake.await {
        while let Some(Ok((request, respond))) = connection.accept().await {
            tokio::spawn(routes::answer(sandbox.clone(), request, respond));
        }
    }
    Ok(())
}

fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions. It skips the exit handlers, which belong to the launcher.
    unsafe { libc::_exit(status) }
}

fn during(step: &'static str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot {step}: {error}"))
}

/// A job that panics fails one call. It must not take the limits or the reaper with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
