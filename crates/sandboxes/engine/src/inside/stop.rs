//! Handles the engine's stop signal, and ignores the same signal from the sandbox's own commands.

use std::ffi::{c_int, c_void};
use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, Ordering};

/// Where the handler writes a byte. While there is none, it exits.
static NOTIFY: AtomicI32 = AtomicI32::new(-1);

/// From now on, a request to stop ends the process at once.
pub(super) fn exit_on_request() {
    // Kubernetes sends the image's `STOPSIGNAL`, which for systemd is the last of these.
    use libc::{SIGHUP, SIGINT, SIGPWR, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
    for signal in [SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2, SIGWINCH, SIGPWR, libc::SIGRTMIN() + 3] {
        // SAFETY: all zeros is a valid `sigaction`, and the handler makes only async-signal-safe calls.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = on_signal as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

/// From now on, a request to stop completes the future instead.
pub(super) fn requested() -> io::Result<impl Future<Output = ()>> {
    let (notified, notify) = UnixStream::pair()?;
    notified.set_nonblocking(true)?;
    NOTIFY.store(notify.into_raw_fd(), Ordering::SeqCst);
    Ok(async {
        // The proxy resets all handlers just before it first polls this.
        exit_on_request();
        if let Ok(notified) = tokio::net::UnixStream::from_std(notified) {
            notified.readable().await.ok();
        }
    })
}

extern "C" fn on_signal(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`. `_exit` and `send` are async-signal-safe, and `errno` is put back.
    unsafe {
        // A sender outside the PID namespace has no id in it.
        if (*info).si_code != libc::SI_USER || (*info).si_pid() != 0 {
            return;
        }
        let errno = *libc::__errno_location();
        match NOTIFY.load(Ordering::SeqCst) {
            -1 => libc::_exit(0),
            notify => libc::send(notify, b"!".as_ptr().cast(), 1, libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL),
        };
        *libc::__errno_location() = errno;
    }
}
