//! Toolchains are lent. Secrets and the data folder are not.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use towline_sandbox::{Error, Files, Lent, Sandbox, Spec};

use crate::rig::{Rig, names, sh};

/// Lends from a user whose home is `home` in the rig, with these folders of it on their `PATH`.
fn lend(rig: &Rig, path: &[&str], add: &[PathBuf], remove: &[PathBuf]) -> Lent {
    let home = rig.path("home");
    let path = std::env::join_paths(path.iter().map(|entry| home.join(entry))).unwrap();
    let var = |name: &str| match name {
        "HOME" => Some(OsString::from(&home)),
        "PATH" => Some(path.clone()),
        _ => None,
    };
    Lent::toolchains(var, add, remove).unwrap()
}

async fn start(rig: &Rig, lent: Lent) -> Sandbox {
    rig.runtime.start(Spec { lent, ..rig.spec(Files::Fresh) }).await.unwrap()
}

/// The contents of every file that the sandbox sees in the rig's folder and in its own cargo home.
async fn all_text(rig: &Rig, sandbox: &Sandbox) -> String {
    sh(sandbox, &format!("grep -rhs . {} ~/.cargo | sort -u", rig.host.path().display())).await
}

#[tokio::test]
async fn toolchains_on_the_path_are_lent_without_their_secrets() {
    let rig = Rig::new();
    let programs = [
        ".cargo/bin/cargo",
        ".pyenv/shims/python",
        ".nvm/versions/node/v22/bin/node",
        "sdk/go/bin/go",
        ".local/bin/uv",
        ".local/share/mise/installs/zig/1/bin/zig",
    ];
    let parts = [".rustup/settings.toml", ".cargo/registry/cache/a.crate", "sdk/go/pkg/tool/compile"];
    for file in programs.iter().chain(&parts) {
        rig.write(&format!("home/{file}"), "echo lent\n");
    }
    for secret in [
        ".cargo/credentials.toml",
        ".cargo/config.toml",
        ".npmrc",
        ".nvm/versions/node/v22/etc/npmrc",
        ".pyenv/versions/3.13/pip.conf",
        ".local/bin/deploy",
        ".local/share/uv/credentials/credentials.toml",
        ".config/mise/config.toml",
        "bin/deploy",
    ] {
        rig.write(&format!("home/{secret}"), "secret\n");
    }
    let path = programs.map(|program| program.rsplit_once('/').unwrap().0);
    let sandbox = start(&rig, lend(&rig, &[&["bin"], &path[..]].concat(), &[], &[])).await;

    assert_eq!(sh(&sandbox, "cargo; python; node; go; uv; zig").await, ["lent"; 6].join("\n"));
    assert_eq!(all_text(&rig, &sandbox).await, "echo lent");
    let in_order = path.map(|entry| rig.path("home").join(entry).display().to_string()).join(":");
    assert!(sh(&sandbox, "echo $PATH").await.starts_with(&in_order));
    assert!(sh(&sandbox, "chmod 777 $RUSTUP_HOME/settings.toml").await.contains("Read-only"));
    assert_eq!(sh(&sandbox, "mkdir ~/.cargo/registry/src && ls ~/.cargo/registry/cache").await, "a.crate");
}

#[tokio::test]
async fn online_a_lent_cache_takes_downloads_and_the_hosts_stays_as_it_is() {
    let rig = Rig::new();
    for file in [".cargo/bin/cargo", ".cargo/registry/index/main/config.json", ".cargo/registry/cache/main/old.crate"] {
        rig.write(&format!("home/{file}"), "lent\n");
    }
    let lent = lend(&rig, &[".cargo/bin"], &[], &[]);
    let start =
        async |files, online| rig.runtime.start(Spec { lent: lent.clone(), online, ..rig.spec(files) }).await.unwrap();
    let download = "cd ~/.cargo/registry && mkdir -p index/other && echo new >index/main/config.json && echo new >cache/main/new.crate";
    let show = "echo ${CARGO_NET_OFFLINE-unset}; cat ~/.cargo/registry/cache/main/*";

    let sandbox = start(Files::Fresh, true).await;
    assert_eq!(sh(&sandbox, download).await, "");
    let sandbox = start(Files::Kept, true).await;
    assert_eq!(sh(&sandbox, show).await, "unset\nnew\nlent");
    assert_eq!(names(&rig.path("home/.cargo/registry/cache/main")), ["old.crate"]);

    sh(&sandbox, "cd /.towline/caches/cache/work && mkdir -p work/incompat/trap/full").await;
    let sandbox = start(Files::Kept, true).await;
    assert_eq!(sh(&sandbox, "touch ~/.cargo/registry/cache/writable").await, "");

    let sandbox = start(Files::Fresh, false).await;
    assert!(sh(&sandbox, download).await.contains("Read-only"));
    assert_eq!(sh(&sandbox, show).await, "true\nlent");
}

#[tokio::test]
async fn settings_add_and_withhold_folders() {
    let rig = Rig::new();
    rig.write("home/.pyenv/shims/python", "secret\n");
    rig.write("home/tools/private/key", "secret\n");
    rig.write("home/tools/.netrc", "secret\n");
    rig.write("home/tools/bin/tool", "echo lent\n");
    let (add, remove) = ([rig.path("home/tools")], [rig.path("home/.pyenv"), rig.path("home/tools/private")]);
    let lent = lend(&rig, &[".pyenv/shims", "tools/bin"], &add, &remove);
    assert_eq!(lent.folders(), add);

    let sandbox = start(&rig, lent).await;
    assert_eq!(sh(&sandbox, "tool").await, "lent");
    assert_eq!(all_text(&rig, &sandbox).await, "echo lent");
}

#[tokio::test]
async fn the_data_folder_stays_hidden_under_any_lent_folder() {
    let rig = Rig::new();
    rig.write("data/token", "secret\n");
    rig.write("data/store/rows", "secret\n");
    rig.write("beside", "lent\n");
    let elsewhere = tempfile::tempdir().unwrap();
    let alias = elsewhere.path().join("alias");
    std::os::unix::fs::symlink(rig.host.path(), &alias).unwrap();

    let sandbox = start(&rig, lend(&rig, &[], &[alias.clone(), rig.path("data/store")], &[])).await;
    assert_eq!(all_text(&rig, &sandbox).await, "lent");
    assert_eq!(sh(&sandbox, &format!("cd {}; cat beside; ls -A data", alias.display())).await, "lent");
    sandbox.stop().await;

    let sandbox = start(&rig, lend(&rig, &[], &[rig.path("data/store")], &[])).await;
    assert_eq!(all_text(&rig, &sandbox).await, "");
}

#[test]
fn what_cannot_be_lent_is_an_error() {
    let lend = |path: &str| Lent::toolchains(|_| None, &[path.into()], &[]);
    for path in ["relative", "/usr/../etc", "/", "/etc", "/tmp", "/proc/sys"] {
        assert!(matches!(lend(path), Err(Error::Invalid(_))), "{path}");
    }
    assert!(lend("/no/such/folder").unwrap_err().to_string().contains("could not lend /no/such/folder"));
}

/// With the real toolchain of whoever runs the tests, and a crate that building them has downloaded.
#[tokio::test]
async fn cargo_test_works_offline_wherever_it_does_on_the_host() {
    let rig = Rig::new();
    let manifest = "[package]\nname = \"fresh\"\nedition = \"2021\"\n[dependencies]\nitoa = \"1\"\n";
    let manifest_path = rig.write("fresh/Cargo.toml", manifest);
    rig.write("fresh/src/lib.rs", "");
    let on_host = Command::new("cargo").args(["fetch", "--offline", "--manifest-path"]).arg(manifest_path).output();
    let on_host = on_host.is_ok_and(|run| run.status.success());
    fs::remove_dir_all(rig.path("fresh")).unwrap();

    let sandbox = start(&rig, Lent::toolchains(|name| std::env::var_os(name), &[], &[]).unwrap()).await;
    let test = "#[test] fn formats() { assert_eq!(itoa::Buffer::new().format(7), \"7\") }";
    let script = format!("mkdir src; echo '{manifest}' >Cargo.toml; echo '{test}' >src/lib.rs; cargo test --lib");
    let output = sh(&sandbox, &script).await;
    assert_eq!(output.contains("1 passed"), on_host, "{output}");
}

#[tokio::test]
async fn a_lent_file_that_is_replaced_during_the_start_does_not_fail_it() {
    let rig = Rig::new();
    let (file, new, running) = (rig.path("lent"), rig.path("new"), rig.path("data/sandboxes").join("running"));
    fs::write(&file, "old").unwrap();
    fs::write(&new, "new").unwrap();
    let (lent, show) = (lend(&rig, &[], std::slice::from_ref(&file), &[]), format!("cat {}", file.display()));
    let replacer = std::thread::spawn(move || {
        while fs::read_dir(&running).unwrap().next().is_none() {}
        fs::rename(new, file).unwrap();
    });
    let sandbox = start(&rig, lent).await;
    replacer.join().unwrap();
    assert!(["old", "new"].contains(&&*sh(&sandbox, &show).await));
}
