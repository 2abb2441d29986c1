//! The system-call filter. It closes the parts of the kernel that coding has no use for, and that escapes come through.
//!
//! The program is a straight list of tests. The kernel works out once which calls it always allows, and skips it for
//! those.

use libc::{BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};
use towline_runtime::{During, Error};

use super::namespaces::ALL_NAMESPACES;
use crate::checked;

#[cfg(target_arch = "x86_64")]
const AUDIT_ARCH: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
const AUDIT_ARCH: u32 = 0xC000_00B7;

/// Offsets in `struct seccomp_data`. Both architectures are little-endian, so an argument's low half comes first, and
/// the kernel ignores the high half of those tested here, or refuses it.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const FIRST_ARGUMENT: u32 = 16;
const SECOND_ARGUMENT: u32 = 24;

/// `file_setattr`, of Linux 6.17. Later calls have not been judged, and read as absent. So do all of x32's.
const NEWEST_KNOWN_CALL: u32 = 469;
const SYS_OPEN_TREE_ATTR: c_long = 467;
#[cfg(target_arch = "x86_64")]
const SYS_KEXEC_FILE_LOAD: c_long = 320;
#[cfg(target_arch = "aarch64")]
const SYS_KEXEC_FILE_LOAD: c_long = 294;

/// Programs fall back from these when the kernel lacks them. A filter cannot read the flags of `clone3`.
const ABSENT: &[c_long] =
    &[libc::SYS_clone3, libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];

const REFUSED: &[c_long] = &[
    libc::SYS_setns,
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    SYS_OPEN_TREE_ATTR,
    libc::SYS_move_mount,
    libc::SYS_mount_setattr,
    libc::SYS_fsopen,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fspick,
    libc::SYS_open_by_handle_at,
    libc::SYS_quotactl,
    libc::SYS_quotactl_fd,
    libc::SYS_fanotify_init,
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_init_module,
    libc::SYS_finit_module,
    libc::SYS_delete_module,
    libc::SYS_kexec_load,
    SYS_KEXEC_FILE_LOAD,
    libc::SYS_reboot,
    libc::SYS_swapon,
    libc::SYS_swapoff,
    libc::SYS_acct,
    libc::SYS_syslog,
    libc::SYS_settimeofday,
    libc::SYS_clock_settime,
    libc::SYS_vhangup,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_iopl,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_ioperm,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_modify_ldt,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_uselib,
];

/// Others, such as vsock, reach past the network namespace or make the host load modules.
const SOCKET_FAMILIES: [u32; 4] =
    [libc::AF_UNIX as u32, libc::AF_INET as u32, libc::AF_INET6 as u32, libc::AF_NETLINK as u32];
/// These type into a terminal.
const REFUSED_IOCTLS: [u32; 2] = [libc::TIOCSTI as u32, libc::TIOCLINUX as u32];

pub(super) fn install() -> Result<(), Error> {
    let mut filter = program();
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the kernel copies `len` instructions from `filter`, which outlives the call.
    let result = unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program) };
    checked(result).map(drop).during("install the seccomp filter")
}

fn program() -> Vec<sock_filter> {
    let allow = give(libc::SECCOMP_RET_ALLOW);
    let refuse = fail(libc::EPERM);
    let absent = fail(libc::ENOSYS);
    let mut program = vec![load(ARCH), jump(BPF_JEQ, AUDIT_ARCH, 1, 0), give(libc::SECCOMP_RET_KILL_PROCESS)];
    program.push(load(NUMBER));
    program.extend(when(BPF_JGT, NEWEST_KNOWN_CALL, &[absent]));
    let mut on = |call: c_long, body: &[sock_filter]| program.extend(when(BPF_JEQ, call as u32, body));

    let mut ioctl = vec![load(SECOND_ARGUMENT)];
    ioctl.extend(REFUSED_IOCTLS.iter().flat_map(|request| when(BPF_JEQ, *request, &[refuse])).chain([allow]));
    on(libc::SYS_ioctl, &ioctl);

    let mut socket = vec![load(FIRST_ARGUMENT)];
    socket.extend(SOCKET_FAMILIES.iter().flat_map(|family| when(BPF_JEQ, *family, &[allow])));
    socket.push(fail(libc::EAFNOSUPPORT));
    on(libc::SYS_socket, &socket);
    on(libc::SYS_socketpair, &socket);

    let without = |flags: i32| [load(FIRST_ARGUMENT), jump(BPF_JSET, flags as u32, 0, 1), refuse, allow];
    // In `clone`, the bit of the time namespace belongs to the exit signal.
    on(libc::SYS_clone, &without(ALL_NAMESPACES));
    on(libc::SYS_unshare, &without(ALL_NAMESPACES | libc::CLONE_NEWTIME));

    ABSENT.iter().for_each(|call| on(*call, &[absent]));
    REFUSED.iter().for_each(|call| on(*call, &[refuse]));
    program.push(allow);
    program
}

/// Runs `body`, which must end in a verdict, if the loaded word passes the test.
fn when(test: u32, value: u32, body: &[sock_filter]) -> Vec<sock_filter> {
    [&[jump(test, value, 0, body.len() as u8)], body].concat()
}

fn jump(test: u32, value: u32, skip_if_true: u8, skip_if_false: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | test | BPF_K) as u16, jt: skip_if_true, jf: skip_if_false, k: value }
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn give(verdict: u32) -> sock_filter {
    sock_filter { code: (BPF_RET | BPF_K) as u16, jt: 0, jf: 0, k: verdict }
}

fn fail(errno: i32) -> sock_filter {
    give(libc::SECCOMP_RET_ERRNO | errno as u32)
}
