//! Makes the namespaces, and sets up those that need no mounts.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::ptr::NonNull;

use rustix::net::{AddressFamily, SocketType};
use towline_runtime::{During, Error, HOSTNAME};

use crate::checked;

pub(super) const ALL_NAMESPACES: libc::c_int = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;
/// `libc` declares it with a type that is too narrow.
const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// Forks into new namespaces, as a child of the server. Returns the child's id in the parent.
pub(super) fn clone_init(cgroup_v2: Option<&Path>) -> Result<Option<i32>, Error> {
    let flags = (ALL_NAMESPACES | libc::CLONE_PARENT) as u64;
    let pid = match cgroup_v2 {
        // Starting in a cgroup skips the host-wide lock that a move takes.
        Some(folder) => {
            let cgroup = File::open(folder).during_at("open", folder)?;
            // SAFETY: the structure is all integers.
            let mut arguments: libc::clone_args = unsafe { std::mem::zeroed() };
            arguments.flags = flags | CLONE_INTO_CGROUP;
            arguments.cgroup = cgroup.as_raw_fd() as u64;
            // SAFETY: with no stack and no shared memory this is a fork, and the process has one thread.
            checked(unsafe { libc::syscall(libc::SYS_clone3, &raw const arguments, size_of::<libc::clone_args>()) })
        }
        // The older call, since container engines' filters often hide `clone3`.
        // SAFETY: as above.
        None => checked(unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) }),
    };
    let pid = pid.during("create the sandbox's namespaces").map_err(Error::or_forbidden)?;
    Ok((pid != 0).then_some(pid as i32))
}

/// Where glibc keeps this thread's id. Its own `fork` updates it and a bare clone does not; a stale one could equal the
/// id of a later thread, and the two would then share the ownership of locks.
pub(super) struct CachedThreadId(Option<NonNull<i32>>);

impl CachedThreadId {
    /// Only before any bare clone, after which the kernel no longer knows the place.
    pub fn find() -> Self {
        let mut address = std::ptr::null_mut::<i32>();
        // SAFETY: the kernel writes one pointer to `address`, or fails and leaves it.
        unsafe { libc::prctl(libc::PR_GET_TID_ADDRESS, &raw mut address) };
        // SAFETY: the pointer is into this thread's control block.
        Self(NonNull::new(address).filter(|id| unsafe { id.read() } == std::process::id() as i32))
    }

    pub fn set(self, id: i32) {
        // SAFETY: each fork has copied the control block, and the process has one thread.
        self.0.inspect(|place| unsafe { place.write(id) });
    }
}

pub(super) fn configure() -> Result<(), Error> {
    rustix::process::setsid().during("start a session")?;
    rustix::system::sethostname(HOSTNAME.as_bytes()).during("set the host name")?;
    // System V memory would outlive a command killed for using too much of it, and the proxy would be killed next.
    // Older kernels let only the host's root set this.
    let _ = fs::write("/proc/sys/kernel/shm_rmid_forced", "1");
    raise_loopback().during("bring up the loopback interface")
}

fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|byte| byte as libc::c_char));
    request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as libc::c_short;
    // SAFETY: this request reads one `ifreq`.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) }.into()).map(drop)
}
