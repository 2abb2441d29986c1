//! Finds out what sandboxes are like on this host, by starting one.

use std::fs;
use std::path::Path;
use std::time::Duration;

use towline_runtime::{Error, Files, Finding, Image, Runtime, Spec, TASKS_MAX, Verdict};

use crate::cgroup::Cgroups;
use crate::ids::Ids;
use crate::image::Lent;
use crate::runtime::EmbeddedRuntime;

/// The trial runs only a shell and a few small programs.
const TRIAL_MEMORY_BYTES: u64 = 128 << 20;
const TRIAL_DISK_BYTES: u64 = 64 << 20;
const TRIAL_WAIT: Duration = Duration::from_secs(20);
/// Shows the filter's state, and whether a program that was built in the workspace could be run.
const TRIAL: &str = "cat /proc/self/status; echo '#!/bin/sh' >trial; chmod +x trial; ./trial && echo Runs: yes";

/// Starts a sandbox in a new folder under `scratch`, runs a command in it, and removes it all again. `scratch` should
/// be on the data folder's disk.
pub async fn diagnose(scratch: &Path, lent: &Lent) -> Vec<Finding> {
    let data = scratch.join(format!("doctor-{}", std::process::id()));
    let folder = data.join("sandboxes");
    let opened =
        tokio::task::spawn_blocking(move || EmbeddedRuntime::open(&folder)).await.unwrap_or(Err(Error::Closed));
    let mut findings = match opened {
        Ok(runtime) => {
            let mut findings = trial(&runtime, lent).await;
            findings.extend(limits(runtime.cgroups()));
            let ids = runtime.ids();
            findings.extend(tokio::task::spawn_blocking(move || owners(ids)).await);
            let _ = runtime.remove_files("trial").await;
            runtime.dispose().await;
            findings
        }
        Err(error) => vec![failure(error)],
    };
    let _ = tokio::fs::remove_dir_all(data).await;
    let folders: Vec<_> = lent.folders().iter().map(|folder| folder.display().to_string()).collect();
    let detail = if folders.is_empty() { "nothing but the system's folders".into() } else { folders.join(", ") };
    findings.push(Finding::new("lent", Verdict::Good, detail));
    findings
}

async fn trial(runtime: &EmbeddedRuntime, lent: &Lent) -> Vec<Finding> {
    let spec = Spec {
        name: "trial".into(),
        files: Files::Fresh,
        fence: 0,
        memory_bytes: TRIAL_MEMORY_BYTES,
        disk_bytes: TRIAL_DISK_BYTES,
        env: Vec::new(),
        image: Image::Host(lent.view(false)),
        mounts: Vec::new(),
    };
    let sandbox = match runtime.start(spec).await {
        Ok(sandbox) => sandbox,
        Err(error) => return vec![failure(error)],
    };
    let outcome = async { sandbox.link().exec(TRIAL, TRIAL_WAIT).await?.wait().await }.await;
    let output = outcome.map_or_else(|error| error.to_string(), |outcome| outcome.output);
    let says = |words: [&str; 2]| output.lines().any(|line| line.split_whitespace().eq(words));

    let mut findings =
        vec![Finding::new("namespaces", Verdict::Good, "user, mount, PID, network, IPC, UTS and cgroup")];
    if !says(["Seccomp:", "2"]) {
        let finding = Finding::new("commands", Verdict::Broken, format!("a command failed: {}", output.trim()));
        findings.push(finding.remedy("install bash and coreutils under /usr or /bin"));
        return findings;
    }
    findings.push(Finding::new("seccomp", Verdict::Good, "commands run under the filter"));
    if !says(["Runs:", "yes"]) {
        let finding = Finding::new("commands", Verdict::Weaker, "programs in the workspace cannot be run");
        findings.push(finding.remedy("keep the data folder on a disk that is not mounted noexec"));
    }
    findings
}

fn limits(cgroups: &Cgroups) -> [Finding; 4] {
    let memory = match cgroups.memory() {
        Some(version) => Finding::new("memory", Verdict::Good, format!("a hard limit, by {version}")),
        None => Finding::new("memory", Verdict::Weaker, format!("sampled: {}", cgroups.obstacle())).remedy(
            "give the server a cgroup of its own: `Delegate=yes` in its systemd unit, or\n\
             systemd-run --user --scope -p Delegate=yes towline serve\n\
             On cgroup v1 only root can limit memory.",
        ),
    };
    let processor = match cgroups.cpu() {
        Some(version) => Finding::new("cpu", Verdict::Good, format!("equal shares, below the server, by {version}")),
        None => Finding::new("cpu", Verdict::Weaker, "sampled: busy processes and sessions are made nicer")
            .remedy("give the server a cgroup of its own with the cpu controller, as for memory"),
    };
    let means = cgroups.pids().map_or("rlimit".into(), |version| version.to_string());
    [
        memory,
        Finding::new("processes", Verdict::Good, format!("a hard limit of {TASKS_MAX}, by {means}")),
        processor,
        Finding::new("disk", Verdict::Good, "sampled: an overrun ends the command and keeps the files"),
    ]
}

fn owners(ids: Ids) -> Finding {
    match ids.try_widening() {
        Ok(_) => Finding::new("owners", Verdict::Good, "files in an image keep their users and groups"),
        Err(obstacle) => Finding::new("owners", Verdict::Weaker, format!("an image has only root: {obstacle}")).remedy(
            "`apt`, `chown`, `su` and packages with users of their own need subordinate ids. Install `newuidmap`\n\
             (the package uidmap or shadow-utils), and take a range that /etc/subuid and /etc/subgid leave free:\n\
             sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 $USER",
        ),
    }
}

fn failure(error: Error) -> Finding {
    match error {
        Error::Forbidden { step, cause } => {
            let executable = std::env::current_exe().unwrap_or_else(|_| "/usr/local/bin/towline".into());
            let read = |path: &str| fs::read_to_string(path).ok();
            Finding::new("namespaces", Verdict::Broken, format!("could not {step}: {cause}"))
                .remedy(how_to_allow(read, &executable))
        }
        other => Finding::new("sandbox", Verdict::Broken, other.to_string()),
    }
}

fn how_to_allow(read: impl Fn(&str) -> Option<String>, executable: &Path) -> String {
    let is =
        |name: &str, value| read(&format!("/proc/sys/{}", name.replace('.', "/"))).is_some_and(|v| v.trim() == value);
    let set = |setting| format!("echo {setting} | sudo tee -a /etc/sysctl.d/60-towline.conf && sudo sysctl --system");
    let mut remedies = Vec::new();
    if is("user.max_user_namespaces", "0") {
        remedies.push(format!("User namespaces are turned off:\n{}", set("user.max_user_namespaces=16384")));
    }
    if is("kernel.unprivileged_userns_clone", "0") {
        remedies.push(format!("User namespaces are for root only:\n{}", set("kernel.unprivileged_userns_clone=1")));
    }
    if is("kernel.apparmor_restrict_unprivileged_userns", "1") {
        remedies.push(format!(
            "AppArmor keeps user namespaces from programs without a profile. Save this as /etc/apparmor.d/towline:\n\
             abi <abi/4.0>,\n\
             profile towline \"{}\" flags=(unconfined) {{\n  userns,\n}}\n\
             and load it: sudo apparmor_parser -r /etc/apparmor.d/towline",
            executable.display()
        ));
    }
    if read("/.dockerenv").or_else(|| read("/run/.containerenv")).is_some() {
        remedies.push(
            "This is a container, whose default profiles forbid namespaces and cover parts of /proc. Start it with\n\
             --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined"
                .into(),
        );
    }
    if remedies.is_empty() {
        return "Towline needs a kernel with CONFIG_USER_NS, and no chroot, seccomp filter or security module that \
                forbids namespaces (in a systemd unit: RestrictNamespaces, SystemCallFilter, ProtectKernelTunables)."
            .into();
    }
    remedies.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remedy_where(file: &str, holds: &str) -> String {
        how_to_allow(|path| (path == file).then(|| format!("{holds}\n")), Path::new("/opt/towline"))
    }

    #[test]
    fn the_remedy_fits_the_obstacle() {
        let apparmor = remedy_where("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1");
        assert!(apparmor.contains("profile towline \"/opt/towline\" flags=(unconfined) {\n  userns,\n}"));
        assert!(!apparmor.contains("sysctl"));
        assert!(remedy_where("/proc/sys/user/max_user_namespaces", "0").contains("user.max_user_namespaces=16384"));
        assert!(remedy_where("/proc/sys/kernel/unprivileged_userns_clone", "0").contains("userns_clone=1"));
        assert!(remedy_where("/.dockerenv", "").contains("seccomp=unconfined"));
        assert!(remedy_where("/proc/sys/user/max_user_namespaces", "100").contains("CONFIG_USER_NS"));
    }
}
