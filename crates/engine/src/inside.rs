//! This program in a container of another engine's: it takes the link and its orders, and becomes the proxy.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::process::{DumpableBehavior, Resource, Rlimit, set_dumpable_behavior, setrlimit};
use rustix::stdio;
use towline_proxy::Config;
use towline_sandbox::{GITCONFIG, HOME, variables_over};

use crate::handshake::{self, Answer, Orders, PORT, VERSION, WORD_BYTES};
use crate::kit;

/// An argument, since an image chooses the variables.
pub(crate) const FLAG: &str = "--as-proxy";
/// The link is the standard input and output.
pub(crate) const ATTACHED: &str = "attached";
/// The link is the first connection with the right password. The password's digest and the countersign follow.
pub(crate) const LISTEN: &str = "listen";
/// Copies the kit to its folder.
pub(crate) const INSTALL: &str = "install";

/// After this, the server that made the pod has died.
const SERVER_WAIT: Duration = Duration::from_secs(300);
const PASSWORD_WAIT: Duration = Duration::from_secs(2);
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
    let ended = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [INSTALL] => install(),
        _ if std::process::id() != 1 => Err(io::Error::other("it runs only as PID 1 of a container")),
        [ATTACHED] => attached().and_then(serve),
        [LISTEN, digest, countersign] => listen(digest, countersign).and_then(serve),
        _ => Err(io::Error::other("its arguments are not this version's")),
    };
    if let Err(error) = &ended {
        eprintln!("Towline's proxy failed: {error}");
    }
    std::process::exit(ended.is_err().into())
}

fn install() -> io::Result<()> {
    for (name, path) in kit::files() {
        let target = Path::new(kit::FOLDER).join(name);
        io::copy(
            &mut File::open(path)?,
            &mut File::options().write(true).create(true).truncate(true).mode(0o755).open(target)?,
        )?;
    }
    Ok(())
}

fn attached() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok((stdio::stdin().try_clone_to_owned()?, stdio::stdout().try_clone_to_owned()?))
}

/// The port closes before any command runs.
fn listen(digest: &str, countersign: &str) -> io::Result<(OwnedFd, OwnedFd)> {
    let everywhere = [SocketAddr::from((Ipv6Addr::UNSPECIFIED, PORT)), (Ipv4Addr::UNSPECIFIED, PORT).into()];
    admit(TcpListener::bind(&everywhere[..])?, digest, countersign)
}

fn admit(listener: TcpListener, digest: &str, countersign: &str) -> io::Result<(OwnedFd, OwnedFd)> {
    set_socket_timeout(&listener, Timeout::Recv, Some(SERVER_WAIT))?;
    loop {
        let (mut stream, _) =
            listener.accept().map_err(|error| io::Error::other(format!("no server came: {error}")))?;
        let mut password = [0; WORD_BYTES];
        stream.set_read_timeout(Some(PASSWORD_WAIT))?;
        if stream.read_exact(&mut password).is_ok() && handshake::digest(&password) == digest {
            stream.set_read_timeout(Some(SERVER_WAIT))?;
            handshake::tune(&stream)?;
            stream.write_all(countersign.as_bytes())?;
            return Ok((stream.as_fd().try_clone_to_owned()?, stream.into()));
        }
    }
}

fn serve((input, output): (OwnedFd, OwnedFd)) -> io::Result<()> {
    let (input, mut output, mut line) = (File::from(input), File::from(output), String::new());
    // The server sends no more until it has the answer, so the buffer takes nothing of the link's.
    BufReader::new(&input).read_line(&mut line)?;
    let config = prepare(serde_json::from_str(&line)?);
    let answer: Answer = config.as_ref().err().map(ToString::to_string);
    output.write_all(format!("{}\n", serde_json::to_string(&answer)?).as_bytes())?;
    towline_proxy::serve_halves(input.into(), output.into(), config?)
}

fn prepare(Orders { version, env, memory_bytes, disk_bytes }: Orders) -> io::Result<Config> {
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
    // An earlier life may have put anything in the way, which must not keep its files from being reached.
    seed_home().ok();
    Ok(Config {
        env: variables_over(image_variables(), env),
        disk_bytes,
        written: None,
        mounts: writable_mounts()?,
        volumes: Vec::new(),
        program_folder: std::env::current_dir().ok().filter(|folder| folder.parent().is_some()),
        memory_bytes,
        sample_memory: true,
        oom_score_adj,
    })
}

fn seed_home() -> io::Result<()> {
    fs::create_dir_all(HOME)?;
    File::create_new(Path::new(HOME).join(".gitconfig"))?.write_all(GITCONFIG.as_bytes())
}

/// This process's, less what engines add: the API server's address, and the proxies of Podman's own host.
fn image_variables() -> Vec<(String, String)> {
    let is_added = |name: &str| {
        let name = name.to_uppercase();
        name.starts_with("KUBERNETES_")
            || ["TERM", "HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "ALL_PROXY", "NO_PROXY"].contains(&name.as_str())
    };
    let all = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    all.filter(|(name, _)| !is_added(name)).collect()
}

/// The kept folders, an image's own volumes, and files such as `/etc/hosts`.
fn writable_mounts() -> io::Result<Vec<File>> {
    let table = fs::read("/proc/self/mounts")?;
    let table = String::from_utf8_lossy(&table);
    let mounts = table.lines().filter_map(|line| {
        let [_, path, kind, options, ..] = Vec::from_iter(line.split(' '))[..] else { return None };
        let counts = path != "/" && !DISKLESS.contains(&kind) && options.split(',').any(|option| option == "rw");
        File::open(counts.then(|| path.replace("\\040", " "))?).ok()
    });
    let on_disk = |mount: &File| mount.metadata().is_ok_and(|status| status.is_dir() || status.is_file());
    Ok(mounts.filter(on_disk).collect())
}

#[cfg(test)]
mod tests {
    use std::net::TcpStream;

    use super::*;
    use crate::handshake::{countersign, digest, password};

    #[test]
    fn only_the_password_gets_the_link() {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (address, known) = (listener.local_addr().unwrap(), digest(password("key").as_bytes()));
        // All but the last can be read from a pod's spec, or belong to another pod.
        let callers = [known.clone(), countersign("key"), password("other"), password("key")].map(|word| {
            let mut stream = TcpStream::connect(address).unwrap();
            stream.write_all(word.as_bytes()).unwrap();
            stream
        });
        drop(admit(listener, &known, &countersign("key")).unwrap());
        assert_eq!(callers.map(|stream| io::read_to_string(stream).unwrap()), ["", "", "", &countersign("key")]);
    }
}
