//! Inside the sandbox, git says what it says on the user's machine.

use std::fs;
use std::time::Duration;

use towline_testkit::Reply;

use crate::pty::Pty;
use crate::world::World;

pub const ROT13: &str = "git config filter.rot.clean 'tr a-z n-za-m'; git config filter.rot.smudge 'tr a-z n-za-m'";
pub const SUBMODULE: &str =
    "git init -q ../lib; (cd ../lib; seq 9 >s.txt; save library); git submodule -q add ../lib sub; save submodule";

#[tokio::test]
async fn the_agent_has_the_default_branch_the_users_name_and_the_users_folder() {
    let world =
        World::after("git tag -am release v1; git checkout -qb feature; mkdir shop; echo new >shop/f; save second")
            .await;
    world.model.script(Reply::new().bash("git diff --name-only main...HEAD; git describe --abbrev=0; git commit -qm x --allow-empty; git log -1 --format='%an %ae'"));
    world.run_in("shop", &["run", "go"]).await.ok();
    assert!(world.model.request(0).await.body.to_string().contains(r#"folder \"/workspace/shop\"."#));
    assert_eq!(world.model.request(1).await.tool_results()[0].trim(), "shop/f\nv1\nTester tester@example.com");
}

#[tokio::test]
async fn the_users_other_branch_is_not_taken_for_unsaved_work() {
    let world =
        World::after("git checkout -qb feature; git checkout -q main; save ahead; git checkout -q feature").await;
    let id = world.agent_after("true").await;
    world.run(&["rm", &id]).await.ok();
}

#[tokio::test]
async fn a_filter_that_works_anywhere_comes_along() {
    let world =
        World::after(&format!("{ROT13}; echo '*.rot filter=rot' >.gitattributes; echo hello >a.rot; save rot")).await;
    let id = world.agent_after("true").await;
    let script = "git status --porcelain; rm a.rot; git checkout -- .; cat a.rot; echo world >>a.rot; git commit -qam more; git cat-file blob HEAD:a.rot";
    assert_eq!(world.in_sandbox(&id, script).await.ok().out, "hello\nuryyb\njbeyq\n");
    world.run(&["apply", &id]).await.ok();
    assert_eq!(world.read("a.rot"), "hello\nworld\n");
}

#[tokio::test]
async fn a_filter_with_a_secret_stays_behind_and_no_path_is_committed_without_it() {
    let world = World::after(
        "for way in clean smudge; do git config filter.vault.$way 'PASSWORD=hunter2 tr a-z n-za-m'; done
         echo '*.env filter=vault' >.gitattributes; echo hello >a.env; echo other >b.env; save secrets; echo edited >b.env",
    )
    .await;
    let started = world.run(&["start", "--model", "shell", "true"]).await.ok().notes(&["`vault` cannot run", "a.env"]);
    let id = started.out.trim();
    world.run(&["attach", id]).await.ok().prints(&["`vault` cannot run"]);
    let script = "grep -rl hunter2 . || true; git status --porcelain; rm a.env; git checkout -- .; cat a.env b.env; git status --porcelain";
    assert_eq!(world.in_sandbox(id, script).await.ok().out, " M b.env\nhello\nother\n");
    assert_eq!(
        world.in_sandbox(id, "echo howdy >a.env; git status --porcelain; git diff --name-only").await.ok().out,
        " M a.env\na.env\n"
    );
    world.in_sandbox(id, "git commit -qam plain").await.exits(128).notes(&["a.env cannot be committed"]);

    let branch = world.run(&["fetch", id]).await.ok().out;
    assert_eq!(world.sh(&format!("git cat-file blob {}:a.env", branch.trim())), "ubjql\n");
    world.sh("git config --remove-section filter.vault");
    world.run(&["fetch", id]).await.exits(1).notes(&["a.env is behind git's filter `vault`"]);
}

#[tokio::test]
async fn a_submodule_is_a_repository_with_its_own_ignore_rules() {
    let world = World::after(&format!("{SUBMODULE}; echo '*.log' >.gitignore; save rules")).await;
    let id = world.agent_after("echo ten >>sub/s.txt; touch sub/kept.log dropped.log").await;
    assert_eq!(
        world.in_sandbox(&id, "git status --porcelain; git -C sub log --format=%s").await.ok().out,
        " M sub\nlibrary\n"
    );
    let stat = world.run(&["diff", &id, "--stat"]).await.ok().prints(&["sub/kept.log", "sub/s.txt", "2 files"]);
    assert!(!stat.out.contains("dropped"));
}

#[tokio::test]
async fn a_later_start_sends_only_what_has_changed_and_gets_the_same_files() {
    let world = World::after(
        "head -c 3000000 /dev/urandom >large; mkdir d; touch d/gone; echo Be brief. >AGENTS.md; save more",
    )
    .await;
    // Until then a file could change and keep its times, so it is sent every time.
    tokio::time::sleep(Duration::from_millis(100)).await;
    let survey = "find . -name .git -prune -o -type f -exec cksum {} + -o -printf '%p %y %l\\n' | sort; git status --porcelain; git log --format=%s; git fsck 2>&1";
    let first = world.agent_after("echo spoilt >large").await;
    let manifests = fs::read_dir(world.outside("home/.cache/towline/uploads")).unwrap().next().unwrap().unwrap().path();

    world.sh("rm -r d; echo two >a.txt; ln -s a.txt link; save again; echo loose >loose");
    world.model.script(Reply::new().bash(survey));
    let second = world.run(&["start", "go"]).await.ok().out;
    assert!(world.model.request(0).await.body.to_string().contains("Be brief."));
    assert_eq!(world.model.request(1).await.tool_results()[0].trim(), world.sh(survey).trim());
    world.run(&["attach", second.trim()]).await.ok();
    assert_eq!(world.run(&["diff", second.trim()]).await.ok().out, "");

    // What the client remembers of the second is not what the server has of it.
    fs::copy(manifests.join(&first), manifests.join(second.trim())).unwrap();
    let third = world.agent_after("true").await;
    assert_eq!(world.in_sandbox(&third, survey).await.ok().out, world.sh(survey));

    let fourth = world.agent_after("true").await;
    world.run(&["rm", "--force", &first, second.trim(), &third]).await.ok();
    world.run(&["serve", "--stop"]).await.ok();
    assert_eq!(world.in_sandbox(&fourth, survey).await.ok().out, world.sh(survey));
}

#[tokio::test]
async fn a_diff_names_paths_from_the_current_folder_and_is_coloured_on_request() {
    let world = World::after("mkdir shop; seq 300 >shop/long; save long").await;
    let id = world
        .agent_with(
            &["--setup", "echo x >generated"],
            "git mv shop/long shop/moved; sed -i s/^7$/seven/ shop/moved; echo two >>a.txt",
        )
        .await;
    let stat = world.run_in("shop", &["diff", &id, "--stat", "."]).await.ok().prints(&["long", "moved", "1 file"]);
    assert!(!world.run(&["diff", &id]).await.ok().out.contains("generated"), "{stat:?}");
    world.run_in("shop", &["diff", &id, "--color", "../a.txt"]).await.ok().prints(&["\x1b[", "+two"]);
    assert_eq!(
        world.run_in("shop", &["diff", &id, "a.txt"]).await.ok().notes(&["Nothing has changed at shop/a.txt"]).out,
        ""
    );
}

#[tokio::test]
async fn on_a_terminal_a_diff_goes_through_gits_pager() {
    let world = World::after("git config core.pager 'sed s/^/paged:/'").await;
    let id = world.agent_after("echo two >>a.txt").await;
    let shown = async |flags: &[&str]| Pty::spawn(world.command(&[&["diff", &id], flags].concat())).exits(0).await.0;
    assert!(shown(&[]).await.contains("paged:+two"));
    assert!(shown(&["--no-pager"]).await.contains("\n+two"));
    world.sh("git config core.pager no-such-pager");
    assert!(shown(&[]).await.contains("\n+two"));
}

#[tokio::test]
async fn a_strangers_repository_in_the_tree_names_no_file_of_the_users() {
    let world = World::after(
        "echo hunter2 >~/key; git init -q unpacked; cd unpacked; touch f; save one
         git config core.excludesFile ~/key; mkdir -p .git/info; ln -sf ~/key .git/info/attributes",
    )
    .await;
    let id = world.agent_after("true").await;
    assert_eq!(world.in_sandbox(&id, "ls unpacked; grep -rl hunter2 . || true").await.ok().out, "f\n");
}
