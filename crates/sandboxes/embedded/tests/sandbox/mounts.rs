//! Folders of the host, mounted read-only where the caller asks.

use std::path::Path;

use towline_runtime::{Error, Files, Mount, Runtime, Sandbox, Spec};

use crate::rig::{Rig, names, sh};

async fn start(rig: &Rig, files: Files, source: &str, target: &str) -> Result<Sandbox, Error> {
    let mounts = vec![Mount::folder(&rig.path(source), target.as_ref())?];
    rig.runtime.start(Spec { mounts, ..rig.spec(files) }).await
}

#[tokio::test]
async fn a_mount_is_read_only_and_not_in_the_filetree() {
    let rig = Rig::new();
    rig.write("notes/lent-note", "lent\n");
    let sandbox = start(&rig, Files::Fresh, "notes", "/workspace/docs/notes/").await.unwrap();
    assert_eq!(sh(&sandbox, "echo mine >docs/own-note; cat docs/notes/*").await, "lent");
    assert!(sh(&sandbox, "touch docs/notes/new").await.contains("Read-only"));
    let first = sandbox.link().tree().await.unwrap().next().await.unwrap().unwrap();
    let first = String::from_utf8_lossy(&first);
    assert!(first.contains("own-note") && !first.contains("lent-note"), "{first}");
}

#[tokio::test]
async fn a_mount_shows_neither_the_data_folder_nor_credentials() {
    let rig = Rig::new();
    for (file, text) in [("open", "open\n"), ("data/token", "secret\n"), (".ssh/key", "secret\n")] {
        rig.write(file, text);
    }
    let sandbox = start(&rig, Files::Fresh, "", "/mnt/all").await.unwrap();
    assert_eq!(sh(&sandbox, "grep -rh . /mnt").await, "open");
    // This link would be covered by the mount that it leads, and the secrets would then be looked for in vain.
    sh(&sandbox, "mkdir /srv && ln -s /srv /srv/all").await;
    let sandbox = start(&rig, Files::Kept, "", "/srv/all").await.unwrap();
    assert_eq!(sh(&sandbox, "grep -rh . /srv").await, "open");
    assert!(matches!(start(&rig, Files::Fresh, "data/token", "/token").await, Err(Error::Invalid(_))));
}

#[tokio::test]
async fn links_in_a_kept_root_lead_a_mount_neither_out_nor_over_the_walls() {
    let rig = Rig::new();
    rig.write("notes/note", "lent\n");
    let outside = rig.write("outside/canary", "").parent().unwrap().to_owned();
    for trap in [outside.to_str().unwrap(), "../../../../outside", "/proc/1", "/dev", "/proc/self/cwd"] {
        sh(&rig.start(Files::Fresh).await, &format!("ln -s {trap} /mnt")).await;
        let sandbox = start(&rig, Files::Kept, "notes", "/mnt/notes").await.unwrap();
        assert_eq!(sh(&sandbox, "cat /mnt/notes/note; ls /dev | grep notes").await, "lent", "{trap}");
        assert_eq!(names(&outside), ["canary"]);
    }
}

#[tokio::test]
async fn a_mount_that_cannot_work_is_refused_before_the_start() {
    let rig = Rig::new();
    let notes = rig.write("note", "");
    let refused =
        |source: &Path, target: &str| matches!(Mount::folder(source, target.as_ref()), Err(Error::Invalid(_)));
    for target in ["/", "/proc/1", "/dev", "/.towline/x", "/workspace/", "relative", "/a/../proc", "/a\0b"] {
        assert!(refused(&notes, target), "{target}");
    }
    assert!(refused(&rig.path("absent"), "/mnt") && refused("note".as_ref(), "/mnt") && refused("/".as_ref(), "/mnt"));
    let mounts = ["/mnt", "/mnt/"].map(|target| Mount::folder(&notes, target.as_ref()).unwrap()).into();
    assert!(Spec { mounts, ..rig.spec(Files::Fresh) }.check().is_err());
}
