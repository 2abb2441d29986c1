//! Keeps a server where systemd does not end it when its user logs out.
//!
//! A login session's scope outlives the logout, unless logind is set to kill it. The user's own manager, under which
//! a desktop's terminals run, ends at the last logout, unless the user lingers.

use std::io;

use super::systemd::{self, Systemd};

/// For a server in the background. Call it before any child starts. It may turn lingering on for the user, but only
/// where nothing else would keep the server alive.
pub fn outlive_logout() {
    if systemd::is_running()
        && let Err(cause) = secure(&Systemd::of_this_process())
    {
        tracing::warn!(
            "this server and its agents will end when you log out, and go on at its next start ({cause}): \
             have an administrator run `loginctl enable-linger` for you"
        );
    }
}

fn secure(systemd: &Systemd) -> io::Result<()> {
    if !ends_at_logout(systemd) {
        return Ok(());
    }
    if systemd.uid != 0 && !systemd.lingers() {
        systemd.enable_linger()?;
        tracing::info!("turned lingering on, so that agents outlive a logout: `loginctl disable-linger` undoes it");
    }
    // Also out of a terminal's own scope, which ends with the desktop.
    systemd.enter_scope()
}

/// Whether a scope of the server's own would last at least as long as the place where it is.
pub(super) fn may_move(systemd: &Systemd) -> bool {
    systemd.uid == 0 || systemd.lingers() || ends_at_logout(systemd)
}

fn ends_at_logout(systemd: &Systemd) -> bool {
    let units = systemd.units();
    let is_in = |prefix, suffix| units.iter().any(|unit| unit.starts_with(prefix) && unit.ends_with(suffix));
    is_in("user@", ".service") || (is_in("session-", ".scope") && systemd.kills_sessions().unwrap_or(false))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;

    const SSH: &str = "0::/user.slice/user-1000.slice/session-4.scope";
    const DESKTOP: &str = "0::/user.slice/user-1000.slice/user@1000.service/app.slice/vte-spawn-1.scope";
    const SPARES: &str = "as 0\nas 0\nb false";
    const KILLS: &str = "as 0\nas 0\nb true";

    /// Knows only the calls that systemd documents, and keeps its state in files beside itself.
    const BUSCTL: &str = r#"#!/bin/sh
        cd "$(dirname "$0")"; bus=$1; shift 2; login=org.freedesktop.login1
        manager="$login /org/freedesktop/login1 $login.Manager"
        case "$bus $*" in
        "--system get-property $login /org/freedesktop/login1/user/_"*" $login.User Linger")
            [ -e linger ] && echo b true || echo b false;;
        "--system get-property $login /org/freedesktop/login1/user/_"*" $login.User Name") echo 's "ann"';;
        "--system get-property $manager KillExcludeUsers KillOnlyUsers KillUserProcesses") cat logind;;
        "--system call $manager SetUserLinger ubb 1000 true false")
            [ -e forbidden ] && { echo "Call failed: Access denied" >&2; exit 1; }
            touch linger; echo linger >>done;;
        *" call org.freedesktop.systemd1 "*" StartTransientUnit "*) echo "0::/$7" >cgroup; echo "scope$bus" >>done;;
        *) echo "Unknown method" >&2; exit 1;;
        esac"#;

    /// Whether a server may move for a cgroup's sake, and what one in the background does.
    fn check(uid: u32, cgroup: &str, logind: &str, state: &[&str]) -> (bool, String) {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        for (name, text) in [("script", BUSCTL), ("cgroup", cgroup), ("logind", logind), ("done", "")] {
            fs::write(path(name), text).unwrap();
        }
        state.iter().for_each(|name| fs::write(path(name), "").unwrap());
        // A file that this process had open for writing could be inherited by another test's fork, and not run.
        assert!(Command::new("install").args([path("script"), path("busctl")]).status().unwrap().success());
        let systemd = Systemd { busctl: path("busctl"), membership: path("cgroup"), uid };
        let may_move = may_move(&systemd);
        let done = secure(&systemd).map(|()| fs::read_to_string(path("done")).unwrap().trim().replace('\n', " "));
        (may_move, done.unwrap_or_else(|error| error.to_string()))
    }

    #[test]
    fn a_server_stays_in_a_place_that_outlives_the_logout() {
        assert_eq!(check(1000, SSH, SPARES, &[]), (false, "".into()));
        assert_eq!(check(1000, SSH, "as 1 \"ann\"\nas 0\nb true", &[]), (false, "".into()));
        assert_eq!(check(1000, SSH, "as 0\nas 1 \"joanna\"\nb true", &[]), (false, "".into()));
        assert_eq!(check(1000, "0::/system.slice/cron.service", KILLS, &[]), (false, "".into()));
        assert_eq!(check(1000, SSH, SPARES, &["linger"]), (true, "".into()));
    }

    #[test]
    fn elsewhere_it_moves_to_a_manager_that_is_kept_running() {
        let kept = (true, "linger scope--user".to_owned());
        assert_eq!(check(1000, DESKTOP, SPARES, &[]), kept);
        assert_eq!(check(1000, SSH, KILLS, &[]), kept);
        assert_eq!(check(1000, SSH, "as 0\nas 2 \"bob\" \"ann\"\nb false", &[]), kept);
        assert_eq!(check(1000, DESKTOP, SPARES, &["linger"]), (true, "scope--user".into()));
        assert_eq!(check(0, DESKTOP, SPARES, &[]), (true, "scope--system".into()));
        assert_eq!(check(1000, DESKTOP, SPARES, &["forbidden"]).1, "Call failed: Access denied");
    }
}
