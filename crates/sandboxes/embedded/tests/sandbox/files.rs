//! Files that are kept, and files that are removed. An earlier life may have made either hostile.

use std::fs;

use towline_embedded::{EmbeddedRuntime, Lent};
use towline_runtime::{Error, Files, Image, Runtime, Spec};

use crate::rig::{Rig, names, run_c, sh, spec};

#[tokio::test]
async fn files_are_kept_until_they_are_replaced_or_removed() {
    let rig = Rig::new();
    assert!(matches!(rig.runtime.start(rig.spec(Files::Kept)).await, Err(Error::FilesGone)));

    let first = rig.start(Files::Fresh).await;
    sh(&first, "echo 1 >a; echo 2 >/tmp/b; git config --global user.name Me").await;
    first.stop().await;
    let second = rig.start(Files::Kept).await;
    assert_eq!(sh(&second, "cat a /tmp/b; git config user.name; ls / | grep displaced").await, "1\n2\nMe");

    let third = rig.start(Files::Fresh).await;
    second.link().closed().await;
    assert_eq!(sh(&third, "ls -A /workspace").await, "");

    rig.runtime.remove_files(&rig.name).await.unwrap();
    rig.runtime.remove_files(&rig.name).await.unwrap();
    third.link().closed().await;
    assert!(matches!(rig.runtime.start(rig.spec(Files::Kept)).await, Err(Error::FilesGone)));
}

#[tokio::test]
async fn traps_in_a_kept_root_neither_lead_outside_nor_block_a_start() {
    let rig = Rig::new();
    let outside = rig.path("outside");
    let tool = rig.write("tools/tool", "lent");
    fs::create_dir(&outside).unwrap();
    fs::set_permissions(&outside, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    let lent = Lent::toolchains(|_| None, std::slice::from_ref(&tool), &[]).unwrap();
    let start = async |files| {
        rig.runtime.start(Spec { image: Image::Host(lent.view(false)), ..rig.spec(files) }).await.unwrap()
    };

    let sandbox = start(Files::Fresh).await;
    let outside_path = outside.display();
    let tool = tool.display();
    let traps = format!(
        "echo mine >a; cd /; mv tmp old-tmp; ln -s {outside_path} tmp; mv sys old-sys; echo precious >sys
         rm -r var; mkfifo var; ln -sf {outside_path}/gitconfig ~/.gitconfig; chmod 0 ~ /towline /workspace /; echo set"
    );
    assert_eq!(sh(&sandbox, &traps).await, "set");
    sandbox.stop().await;
    // A live sandbox cannot replace its own mount points, but nothing should rest on that.
    let root = rig.path("data/sandboxes/roots").join(&rig.name);
    fs::set_permissions(&root, std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
    for name in ["proc", "dev", "etc", "usr"] {
        fs::remove_dir(root.join(name)).unwrap();
        std::os::unix::fs::symlink(&outside, root.join(name)).unwrap();
    }

    let sandbox = start(Files::Kept).await;
    let look = format!("cat a /sys.displaced-* {tool}; echo; stat -c '%F %a' /tmp /var/tmp");
    assert_eq!(sh(&sandbox, &look).await, "mine\nprecious\nlent\ndirectory 1777\ndirectory 1777");
    assert_eq!(names(&outside), [""; 0]);
    rig.runtime.remove_files(&rig.name).await.unwrap();
    rig.runtime.dispose().await;
}

#[tokio::test]
async fn a_deep_locked_tree_full_of_links_is_removed() {
    let rig = Rig::new();
    let outside = rig.write("outside/file", "");
    let sandbox = rig.start(Files::Fresh).await;
    let dig = "#include <stdio.h>
        #include <sys/stat.h>
        #include <unistd.h>
        int main(void) {
            int depth = 0;
            while (depth < 10000 && !mkdir(\"d\", 0) && !chdir(\"d\")) depth++;
            printf(\"%d\", depth);
        }";
    assert_eq!(run_c(&sandbox, dig).await, "10000");
    let folder = outside.parent().unwrap().display();
    let litter = format!(
        "ln -s {folder} d/link; mkfifo d/fifo; touch $'\\xff'; mkdir -p wide/{{1..300}}/x; chmod 0 wide/* /; echo ok"
    );
    assert_eq!(sh(&sandbox, &litter).await, "ok");

    rig.runtime.remove_files(&rig.name).await.unwrap();
    assert_eq!(rig.list("roots"), [""; 0]);
    rig.runtime.dispose().await;
    assert_eq!(rig.list("trash"), [""; 0]);
    assert!(outside.exists());
}

#[tokio::test]
async fn the_next_runtime_finishes_removals_and_keeps_only_what_is_wanted() {
    let rig = Rig::new();
    for name in ["wanted", "unwanted"] {
        rig.runtime.start(spec(name, Files::Fresh)).await.unwrap().stop().await;
    }
    rig.runtime.dispose().await;
    rig.write("data/sandboxes/trash/7/half/removed", "");

    let next = EmbeddedRuntime::open(&rig.path("data/sandboxes")).unwrap();
    next.sweep(|name| name != "wanted", Box::pin(async { Ok(Default::default()) })).await.unwrap();
    next.dispose().await;
    assert_eq!(rig.list("roots"), ["wanted"]);
    assert_eq!(rig.list("trash"), [""; 0]);
}
