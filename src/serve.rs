//! `towline serve`: the server's process, from its start to its exit.

mod port;

use std::io::IsTerminal;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use towline_agents::Host;
use towline_server::Server;
use towline_settings::{DataFolder, Settings};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::place::{Announcement, Place};
use crate::print;

const DEFAULT_ADDRESS: &str = "127.0.0.1:7477";

/// A background server exits when it is found idle twice, this far apart.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(120);

const HEAP_TRIM_INTERVAL: Duration = Duration::from_secs(5);

const STOP_WAIT_MAX: Duration = Duration::from_secs(30);

/// Sandboxes inherit the limit, and some programs take time in proportion to it.
const OPEN_FILES_MAX: u64 = 65_536;

#[derive(clap::Args)]
pub struct Args {
    /// The address to listen on [default: 127.0.0.1:7477]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,

    /// Stop the server that is using the data folder. Its agents go on at the next start
    #[arg(long, conflicts_with = "listen")]
    stop: bool,

    #[arg(long, hide = true)]
    background: bool,
}

pub fn run(args: Args, place: &Place) -> Result<ExitCode> {
    let folder = place.folder()?;
    if args.stop {
        stop(&folder)?;
    } else {
        start_log()?;
        raise_open_files()?;
        tune_heap();
        if args.background {
            towline_embedded::outlive_logout();
        }
        let runtime = tokio::runtime::Runtime::new()?;
        let served = runtime.block_on(serve(args, &folder));
        // All that must be kept has been. A clone that is still being packed is not waited for.
        runtime.shutdown_background();
        served?;
    }
    Ok(ExitCode::SUCCESS)
}

fn start_log() -> Result<()> {
    let setting = |name, default: &str| {
        let value = std::env::var(name).map(|value| value.trim().to_lowercase());
        value.ok().filter(|value| !value.is_empty()).unwrap_or_else(|| default.into())
    };
    let level: LevelFilter =
        setting("TOWLINE_LOG", "info").parse().context("TOWLINE_LOG must be a level such as debug")?;
    // Libraries log statements and requests, which hold what users wrote.
    let wanted = Targets::new().with_target("towline", level).with_default(level.min(LevelFilter::ERROR));
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false).with_target(false);
    let log = match &*setting("TOWLINE_LOG_FORMAT", "text") {
        "text" => log.boxed(),
        "json" => log.json().flatten_event(true).boxed(),
        other => bail!("TOWLINE_LOG_FORMAT is {other:?}: make it text or json"),
    };
    Ok(tracing_subscriber::registry().with(log).with(wanted).try_init()?)
}

/// By default, each piece of a transfer would be mapped and faulted in afresh, and each thread would keep a heap of its own.
fn tune_heap() {
    #[cfg(target_env = "gnu")]
    for (parameter, value) in [
        (libc::M_MMAP_THRESHOLD, 4 << 20),
        (libc::M_TRIM_THRESHOLD, 4 << 20),
        (libc::M_ARENA_MAX, std::thread::available_parallelism().map_or(1, usize::from) as i32 + 1),
    ] {
        // SAFETY: `mallopt` only sets a parameter, and no other thread exists yet.
        unsafe { libc::mallopt(parameter, value) };
    }
}

/// The allocator returns only the top of its heaps by itself, so a burst would otherwise be held for good.
async fn return_freed_memory() -> std::convert::Infallible {
    loop {
        tokio::time::sleep(HEAP_TRIM_INTERVAL).await;
        #[cfg(target_env = "gnu")]
        // SAFETY: `malloc_trim` takes the allocator's own locks, and touches no memory that is in use.
        tokio::task::spawn_blocking(|| unsafe { libc::malloc_trim(0) }).await.ok();
    }
}

fn raise_open_files() -> Result<()> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(OPEN_FILES_MAX, |maximum| maximum.min(OPEN_FILES_MAX));
    setrlimit(Resource::Nofile, Rlimit { current: current.map(|current| current.max(wanted)), maximum })
        .context("could not raise the limit on open files")
}

async fn serve(args: Args, folder: &DataFolder) -> Result<()> {
    let mut terminated = signal(SignalKind::terminate())?;
    let mut interrupted = signal(SignalKind::interrupt())?;
    let sandboxes = folder.sandboxes();
    let open_runtime =
        async |settings: &Settings, identity| crate::runtime::open(&settings.runtime, identity, &sandboxes).await;
    let server = Server::new(Host::open(folder, args.background, open_runtime).await?);
    let stopped = async {
        let mut signalled = async || {
            tokio::select! {
                _ = terminated.recv() => {}
                _ = interrupted.recv() => {}
            }
        };
        signalled().await;
        // A second signal cuts the grace period short.
        tokio::select! {
            () = server.host().drain() => {}
            () = signalled() => {}
        }
    };
    let served = tokio::select! {
        failed = listen(&args, folder, &server) => failed,
        () = stopped => Ok(()),
        never = return_freed_memory() => match never {},
        () = until_unused(&server), if args.background => Ok(()),
    };
    server.close().await;
    served
}

async fn listen(args: &Args, folder: &DataFolder, server: &Server) -> Result<()> {
    let listener = match args.listen.clone().or(server.host().settings.current().listen.clone()) {
        None if args.background => port::listen_as_before(folder).await?,
        asked => {
            let asked = asked.as_deref().unwrap_or(DEFAULT_ADDRESS).trim();
            let listener = TcpListener::bind(asked).await;
            listener.with_context(|| format!("could not listen on {asked} (give a free HOST:PORT with --listen)"))?
        }
    };
    let address = listener.local_addr()?;
    let url = format!("http://{}", from_this_machine(address));
    let replica_url = server.host().settings.current().replica_url.clone();
    if server.host().replicas.is_replica() && replica_url.is_none() && address.ip().is_unspecified() {
        bail!(
            "set TOWLINE_REPLICA_URL to where other replicas reach this one, such as http://10.0.0.5:{}",
            address.port()
        );
    }
    server.host().recover(replica_url.unwrap_or_else(|| url.clone())).await?;
    let _posted =
        Announcement { url: url.clone(), pid: std::process::id(), background: args.background }.post(folder)?;
    server.host().reserve.refill();
    tracing::info!("listening on http://{address}, with its data in {}", folder.path().display());
    if !address.ip().is_loopback() {
        tracing::warn!("tokens and code cross the network unencrypted: put a proxy with TLS in front");
    }
    // A log is read by more people than a terminal is.
    let path = match folder.owner_token()?.filter(|_| std::io::stderr().is_terminal()) {
        Some(token) => server.sign_in_path(&token).await.ok(),
        None => None,
    };
    match path {
        Some(path) => tracing::info!("open the console: {url}{path}"),
        None => tracing::info!("the console is at {url}: `towline console` signs you in"),
    }
    server.accept(listener).await;
    Ok(())
}

fn from_this_machine(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}

async fn until_unused(server: &Server) {
    let mut was_idle = false;
    loop {
        tokio::time::sleep(IDLE_CHECK_INTERVAL).await;
        if std::mem::replace(&mut was_idle, server.is_idle()) && was_idle {
            return;
        }
    }
}

fn stop(folder: &DataFolder) -> Result<()> {
    let Some(Announcement { pid, .. }) = Announcement::read(folder) else {
        print::hint(format!("No server is using {}.", folder.path().display()));
        return Ok(());
    };
    let process = pid.try_into().ok().and_then(Pid::from_raw).context("the server's process id is not valid")?;
    kill_process(process, Signal::TERM).with_context(|| format!("could not signal the server, process {pid}"))?;
    let began = Instant::now();
    // An attached command may start a new server at once.
    while folder.is_in_use() && Announcement::read(folder).is_none_or(|server| server.pid == pid) {
        if began.elapsed() > STOP_WAIT_MAX {
            bail!("the server, process {pid}, has not exited: killing it loses no message");
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    print::hint("The server has stopped.");
    Ok(())
}
