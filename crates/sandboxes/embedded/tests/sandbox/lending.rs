//! Toolchains are lent. Secrets and the data folder are not.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use towline_embedded::Lent;
use towline_runtime::{Error, Files, Image, Runtime, Sandbox, Spec};

use crate::rig::{Rig, names, sh};

const CRATES_IO: &str = "index.crates.io-1949cf8c6b5b557f";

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
    rig.runtime.start(Spec { image: Image::Host(lent.view(false)), ..rig.spec(Files::Fresh) }).await.unwrap()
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
        ".rbenv/shims/ruby",
        ".nvm/versions/node/v22/bin/node",
        "sdk/go/bin/go",
        ".local/bin/uv",
        ".local/share/mise/installs/zig/1/bin/zig",
    ];
    let parts = [".rustup/settings.toml", "sdk/go/pkg/tool/compile"];
    for file in [format!("index/{CRATES_IO}/config.json"), format!("cache/{CRATES_IO}/a.crate")] {
        rig.write(&format!("home/.cargo/registry/{file}"), "echo lent\n");
    }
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
        ".cargo/registry/index/corp.example-0123456789abcdef/.cache/3/k/key",
        ".cargo/registry/cache/corp.example-0123456789abcdef/key-1.0.0.crate",
        ".cargo/registry/cache/github.com-0123456789abcdef/key-1.0.0.crate",
        "go/pkg/mod/cache/download/corp.example/key/@v/v1.0.0.mod",
        ".rbenv/vars",
        ".rbenv/notes",
        ".rbenv/versions/3.3/etc/gemrc",
        ".rbenv/plugins/ruby-build/.git/config",
        ".pyenv/.git/config",
        ".pyenv/versions/miniconda3/.condarc",
        ".pyenv/versions/miniconda3/envs/work/.condarc",
        ".pyenv/versions/miniconda3/envs/work/conda-meta/state",
        ".pyenv/versions/miniconda3/envs/work/etc/conda/activate.d/env_vars.sh",
        ".local/share/uv/python/cpython-3.13/pip.conf",
        ".local/share/mise/installs/ruby/3.3/etc/gemrc",
        ".pyenv/versions/3.13/behind-a-link",
        ".pyenv/versions/3.13/behind-a-link-at-home",
    ] {
        rig.write(&format!("home/{secret}"), "secret\n");
    }
    rig.write("home/.nvm/versions/node/v22/lib/node_modules/npm/npmrc", "//corp.example/:_authToken=secret\n");
    rig.write("home/sdk/go/go.env", "GOPROXY=https://me:secret@corp.example\n");
    symlink("behind-a-link", rig.path("home/.pyenv/versions/3.13/.pypirc")).unwrap();
    symlink(".pyenv/versions/3.13/behind-a-link-at-home", rig.path("home/.netrc")).unwrap();
    let path = programs.map(|program| program.rsplit_once('/').unwrap().0);
    let sandbox = start(&rig, lend(&rig, &[&["bin"], &path[..]].concat(), &[], &[])).await;

    assert_eq!(sh(&sandbox, "cargo; python; ruby; node; go; uv; zig").await, ["lent"; 7].join("\n"));
    assert_eq!(all_text(&rig, &sandbox).await, "echo lent");
    let in_order = path.map(|entry| rig.path("home").join(entry).display().to_string()).join(":");
    assert!(sh(&sandbox, "echo $PATH").await.starts_with(&in_order));
    assert!(sh(&sandbox, "chmod 777 $RUSTUP_HOME/settings.toml").await.contains("Read-only"));
    assert_eq!(sh(&sandbox, "mkdir ~/.cargo/registry/src && ls ~/.cargo/registry/cache/*").await, "a.crate");
}

#[tokio::test]
async fn online_a_lent_cache_takes_downloads_and_the_hosts_stays_as_it_is() {
    let rig = Rig::new();
    for file in ["bin/cargo", "registry/index/MAIN/config.json", "registry/cache/MAIN/old.crate"] {
        rig.write(&format!("home/.cargo/{}", file.replace("MAIN", CRATES_IO)), "lent\n");
    }
    let lent = lend(&rig, &[".cargo/bin"], &[], &[]);
    let start = async |files, online| {
        rig.runtime.start(Spec { image: Image::Host(lent.view(online)), ..rig.spec(files) }).await.unwrap()
    };
    let download = &format!(
        "cd ~/.cargo/registry && mkdir -p index/other && cd cache/{CRATES_IO} && echo new >new.crate && \
         echo new >../../index/{CRATES_IO}/config.json"
    );
    let show = "echo ${CARGO_NET_OFFLINE-unset}; cat ~/.cargo/registry/cache/*/*";

    let sandbox = start(Files::Fresh, true).await;
    assert_eq!(sh(&sandbox, download).await, "");
    let sandbox = start(Files::Kept, true).await;
    assert_eq!(sh(&sandbox, show).await, "unset\nnew\nlent");
    assert_eq!(names(&rig.path("home/.cargo/registry/cache").join(CRATES_IO)), ["old.crate"]);

    sh(&sandbox, "cd /.towline/caches/.cargo/registry/cache/*/work && mkdir -p work/incompat/trap/full").await;
    let sandbox = start(Files::Kept, true).await;
    assert_eq!(sh(&sandbox, "cd ~/.cargo/registry/cache/*/ && touch writable").await, "");

    let sandbox = start(Files::Fresh, false).await;
    assert!(sh(&sandbox, download).await.contains("Read-only"));
    assert_eq!(sh(&sandbox, show).await, "true\nlent");
}

#[tokio::test]
async fn an_entry_of_the_path_that_is_a_link_to_what_is_shown_stays_on_it() {
    let rig = Rig::new();
    rig.write("home/store/profile/bin/tool", "echo lent\n");
    rig.write("home/elsewhere/bin/deploy", "echo secret\n");
    symlink("store/profile", rig.path("home/.nix-profile")).unwrap();
    symlink("elsewhere", rig.path("home/other")).unwrap();
    let sandbox = start(&rig, lend(&rig, &[".nix-profile/bin", "other/bin"], &[rig.path("home/store")], &[])).await;
    assert_eq!(sh(&sandbox, "tool; deploy 2>/dev/null").await, "lent");
}

#[tokio::test]
async fn settings_add_and_withhold_folders() {
    let rig = Rig::new();
    rig.write("home/.pyenv/shims/python", "secret\n");
    rig.write("home/tools/private/key", "secret\n");
    rig.write("home/tools/.netrc", "secret\n");
    rig.write("home/tools/plugins/login/credentials/tool", "echo lent\n");
    fs::create_dir(rig.path("home/tools/bin")).unwrap();
    symlink("../plugins/login/credentials/tool", rig.path("home/tools/bin/tool")).unwrap();
    let add = [rig.path("home/tools")];
    let remove = [rig.path("home/.pyenv"), rig.path("home/tools/private")];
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
    symlink(rig.host.path(), &alias).unwrap();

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
    let file = rig.path("lent");
    let new = rig.path("new");
    let running = rig.path("data/sandboxes").join("running");
    fs::write(&file, "old").unwrap();
    fs::write(&new, "new").unwrap();
    let lent = lend(&rig, &[], std::slice::from_ref(&file), &[]);
    let show = format!("cat {}", file.display());
    let replacer = std::thread::spawn(move || {
        while fs::read_dir(&running).unwrap().next().is_none() {}
        fs::rename(new, file).unwrap();
    });
    let sandbox = start(&rig, lent).await;
    replacer.join().unwrap();
    assert!(["old", "new"].contains(&&*sh(&sandbox, &show).await));
}
