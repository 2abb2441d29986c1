//! Calls to systemd and logind, through `busctl`.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// How long systemd may take to answer, and then to move the server.
const SYSTEMD_WAIT: Duration = Duration::from_secs(3);
/// The move cannot be waited on without a connection to the bus.
const SYSTEMD_POLL: Duration = Duration::from_millis(5);

/// Each is a service, an object and an interface.
const MANAGER: [&str; 3] =
    ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"];
const LOGIND: [&str; 3] = ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"];

pub(super) fn is_running() -> bool {
    Path::new("/run/systemd/system").exists()
}

pub(super) struct Systemd {
    pub busctl: PathBuf,
    /// This process's `/proc/self/cgroup`.
    pub membership: PathBuf,
    pub uid: u32,
}

impl Systemd {
    pub fn of_this_process() -> Systemd {
        let uid = rustix::process::geteuid().as_raw();
        Systemd { busctl: "busctl".into(), membership: "/proc/self/cgroup".into(), uid }
    }

    /// The slices and units that this process is in, from the outermost.
    pub fn units(&self) -> Vec<String> {
        let lines = std::fs::read_to_string(&self.membership).unwrap_or_default();
        let path = |name| lines.lines().find_map(|line| line.split_once(':')?.1.strip_prefix(name));
        path("name=systemd:").or_else(|| path(":")).unwrap_or_default().split('/').map(str::to_owned).collect()
    }

    /// Whether the user's own manager runs while they are logged out.
    pub fn lingers(&self) -> bool {
        self.user_property("Linger").is_ok_and(|value| value == "b true")
    }

    pub fn enable_linger(&self) -> io::Result<()> {
        let arguments = ["SetUserLinger", "ubb", &self.uid.to_string(), "true", "false"];
        self.run("--system", "call", LOGIND, &arguments).map(drop)
    }

    /// Whether logind ends what is left of this user's sessions, by the rules of logind.conf(5).
    pub fn kills_sessions(&self) -> io::Result<bool> {
        let settings = ["KillExcludeUsers", "KillOnlyUsers", "KillUserProcesses"];
        let values = self.run("--system", "get-property", LOGIND, &settings)?;
        let [excluded, only, all] = values.lines().collect::<Vec<_>>()[..] else {
            return Err(ErrorKind::InvalidData.into());
        };
        // A name reads `s "ann"`, and a list of them `as 2 "ann" "bob"`.
        let name = self.user_property("Name")?;
        let lists_user = |list: &str| list.split(' ').skip(2).any(|listed| name.strip_prefix("s ") == Some(listed));
        Ok(!lists_user(excluded) && if only == "as 0" { all == "b true" } else { lists_user(only) })
    }

    /// Moves this process into a new scope with `Delegate=true`, as `systemd-run --scope` does. Root's is the system
    /// manager's, and anyone else's their own manager's.
    pub fn enter_scope(&self) -> io::Result<()> {
        let pid = std::process::id().to_string();
        let scope = format!("towline-{pid}.scope");
        if self.units().contains(&scope) {
            return Ok(());
        }
        let arguments = [
            &["StartTransientUnit", "ssa(sv)a(sa(sv))", &scope, "fail", "3"][..],
            &["PIDs", "au", "1", &pid],
            &["Delegate", "b", "true"],
            &["CollectMode", "s", "inactive-or-failed"],
            &["0"],
        ];
        self.run(if self.uid == 0 { "--system" } else { "--user" }, "call", MANAGER, &arguments.concat())?;
        let deadline = Instant::now() + SYSTEMD_WAIT;
        while !self.units().contains(&scope) {
            if Instant::now() >= deadline {
                return Err(ErrorKind::TimedOut.into());
            }
            std::thread::sleep(SYSTEMD_POLL);
        }
        Ok(())
    }

    fn user_property(&self, name: &str) -> io::Result<String> {
        let user = format!("/org/freedesktop/login1/user/_{}", self.uid);
        self.run("--system", "get-property", [LOGIND[0], &user, "org.freedesktop.login1.User"], &[name])
    }

    fn run(&self, bus: &str, verb: &str, target: [&str; 3], arguments: &[&str]) -> io::Result<String> {
        let mut command = Command::new(&self.busctl);
        command.args([bus, &format!("--timeout={}", SYSTEMD_WAIT.as_secs()), verb]).args(target).args(arguments);
        let output = command.stdin(Stdio::null()).output();
        let output = output.map_err(|cause| io::Error::new(cause.kind(), format!("cannot run busctl: {cause}")))?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(io::Error::other(text(&output.stderr))) }
    }
}
