/* Prints how the sandbox answers calls that it must refuse, and one that debuggers need. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void show(const char *name, long result) {
    printf("%s %s\n", name, result < 0 ? strerrorname_np(errno) : "ok");
}

int main(void) {
    show("unshare", unshare(CLONE_NEWUSER));
    show("clone", syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0));
    show("clone3", syscall(SYS_clone3, 0, 0));
    show("mount", mount(0, "/usr", 0, MS_REMOUNT | MS_BIND, 0));
    show("umount", umount2("/etc", MNT_DETACH));
    show("chroot", chroot("/tmp"));
    show("keyctl", syscall(SYS_keyctl, -1, 0, 0));
    show("io_uring", syscall(SYS_io_uring_setup, 0, 0));
    show("vsock", socket(AF_VSOCK, SOCK_STREAM, 0));
    show("tiocsti", ioctl(-1, TIOCSTI, "x"));
    show("trace_proxy", ptrace(PTRACE_SEIZE, 1, 0, 0));
    show("proxy_memory", open("/proc/1/mem", O_RDONLY));
    show("proxy_program", open("/proc/1/exe", O_RDONLY));

    pid_t child = fork();
    if (child == 0) _exit(pause());
    show("trace_child", ptrace(PTRACE_SEIZE, child, 0, 0));
    kill(child, SIGKILL);
    waitpid(child, 0, 0);
}
