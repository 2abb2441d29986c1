//! Real images, tools and a real registry.

use std::fs;
use std::process::Stdio;

use tokio::process::Command;
use towline_image::Access;
use towline_runtime::{Files, Runtime};
use towline_testkit::{Tar, debian_rootfs, until};

use crate::rig::{Rig, assert_fails, has_other_users, proxy_to, sh};

const INSTALL: &str = "
    set -e; mkdir -p pkg/DEBIAN pkg/usr/bin
    printf 'Package: hello\nVersion: 1\nArchitecture: all\nMaintainer: Test\nDescription: Test\n' >pkg/DEBIAN/control
    printf '#!/bin/sh\necho hello' >pkg/usr/bin/hello; chmod +x pkg/usr/bin/hello
    dpkg-deb -b pkg hello.deb >/dev/null; dpkg -i hello.deb >/dev/null; hello";

async fn skopeo(arguments: &[&str]) {
    let mut command = Command::new("skopeo");
    let output = command.args(["--insecure-policy", "copy", "--dest-tls-verify=false"]).args(arguments).output().await;
    let output = output.expect("skopeo is installed");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs TOWLINE_TEST_DEBIAN, and root or subordinate ids"]
async fn debian_installs_a_package_and_commits() {
    let rig = Rig::new().await;
    let image = rig.images.import("debian", tokio::fs::File::open(debian_rootfs()).await.unwrap()).await.unwrap();
    let sandbox = rig.start(&image, Files::Fresh).await;
    assert_eq!(sh(&sandbox, INSTALL).await, "hello");
    let commit = "git init -q && git add . && git commit -qm first && git log --format='%an %D'";
    assert_eq!(sh(&sandbox, commit).await, "Towline HEAD -> main");

    let sandbox = rig.start(&image, Files::Kept).await;
    assert_eq!(sh(&sandbox, "hello; dpkg -r hello >/dev/null; echo /usr/bin/hell*").await, "hello\n/usr/bin/hell*");
    assert!(has_other_users(&sandbox).await, "this needs root, or subordinate ids and newuidmap");
    let owned = "chown mail:mail pkg/usr/bin/hello; dpkg-deb -b pkg hello.deb >/dev/null; dpkg -i hello.deb >/dev/null
        stat -c %U:%G /var/log/btmp /usr/bin/hello; setpriv --reuid=mail --regid=mail --clear-groups id -un";
    assert_eq!(sh(&sandbox, owned).await, "root:utmp\nmail:mail\nmail");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs docker-registry, skopeo and busybox-static"]
async fn busybox_comes_from_a_real_registry_and_from_real_archives() {
    let rig = Rig::new().await;
    let path = |name| rig.path(name).display().to_string();
    let busybox =
        Tar::default().file_with_mode("bin/busybox", 0o755, fs::read("/bin/busybox").expect("busybox is installed"));
    fs::write(path("root.tar"), busybox.hard_link("bin/sh", "bin/busybox").finish()).unwrap();
    let host = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let storage = path("registry");
    let config =
        format!("version: 0.1\nhttp: {{addr: '{host}'}}\nstorage: {{filesystem: {{rootdirectory: '{storage}'}}}}\n");
    fs::write(path("registry.yml"), config).unwrap();
    let mut registry = Command::new("docker-registry");
    registry.args(["serve", &path("registry.yml")]).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    let _registry = registry.spawn().expect("docker-registry is installed");
    until("the registry", async || tokio::net::TcpStream::connect(&host).await.ok()).await;
    let proxy = proxy_to(std::slice::from_ref(&host)).await;
    let access = Access { proxy: Some(proxy.url()), ..rig.access() };
    let source = format!("oci:{}", path("layout"));
    let check = async |image: towline_image::Image| {
        assert_eq!(rig.sh(&image, "busybox echo runs").await, "runs");
        rig.runtime.remove_files(&rig.name).await.unwrap();
        rig.images.remove(image.name(), &Default::default()).await.unwrap();
    };

    skopeo(&[&format!("tarball:{}", path("root.tar")), &source]).await;

    for (name, format, compression) in [("zstd", "oci", "zstd"), ("docker", "v2s2", "gzip"), ("oci", "oci", "gzip")] {
        skopeo(&[
            "--format",
            format,
            "--dest-compress-format",
            compression,
            &source,
            &format!("docker://{host}/{name}"),
        ])
        .await;
        check(rig.images.pull(&format!("{host}/{name}"), &access, |_| {}).await.unwrap()).await;
    }
    assert_fails(rig.images.pull(&format!("{host}/absent"), &access, |_| {}).await, "NotFound", "no such image");
    for kind in ["docker-archive", "oci-archive"] {
        skopeo(&[&source, &format!("{kind}:{}", path(kind))]).await;
        check(rig.import("saved", fs::read(path(kind)).unwrap()).await.unwrap()).await;
    }
}
