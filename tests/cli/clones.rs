//! An agent that the server clones for: what goes in, and what its pull request has.

use towline_testkit::{Gate, GitHub};

use crate::pty::Pty;
use crate::world::World;

/// A user who is signed in, and whose repository is a clone of the stand-in's. The stand-in needs a thread of its own,
/// since the user's git blocks the test's.
pub async fn signed_in() -> (World, GitHub) {
    let github = GitHub::start().await;
    let url = github.clone_url().replace("://", "://tester:ghp_example@");
    let mut world = World::after(&format!("rm -rf .git a.txt; git clone -q {url} .")).await;
    world.variables = github.env();
    world.pipe("ghp_example", &["account", "github"]).await.ok();
    (world, github)
}

pub const SHOP: [&str; 2] = ["--repository", "acme/shop"];

fn branch(id: &str) -> String {
    format!("towline/{}", &id[..8])
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pull_request_has_exactly_the_diff_and_takes_in_what_others_push() {
    let (world, github) = signed_in().await;
    let flags = [&SHOP[..], &["--setup", "echo x >generated; echo exit 1 >.git/hooks/pre-push || true"]].concat();
    let id = world.agent_with(&flags, "mkdir sub; cd sub; git init -q; echo x >f; git add .; git commit -qm x; cd ..; git add -A; git commit -qm all").await;
    let files = async || github.git(&["ls-tree", "-r", "--name-only", &branch(&id)]).await;
    world.run(&["pr", &id]).await.ok().notes(&["Pushed 2 commits", "Opened #1"]);
    assert_eq!(files().await, "README\nsub/f");
    assert_eq!(github.git(&["log", "-1", "--format=%an", &branch(&id)]).await, "Tester");
    world.run(&["pr", &id]).await.ok().notes(&["Nothing to push"]);

    world.in_sandbox(&id, "git commit -q --amend -m reworded").await.ok();
    world.run(&["pr", &id]).await.ok().notes(&["in place of the agent's earlier ones"]);
    github.push_as_reviewer(&branch(&id), "REVIEW").await;
    world.in_sandbox(&id, "echo y >mine").await.ok();
    world.run(&["pr", &id]).await.ok().notes(&["Took in 1 commit", "Pushed 2 commits"]);
    assert_eq!(files().await, "README\nREVIEW\nmine\nsub/f");
    world.run(&["diff", &id, "--stat"]).await.ok().prints(&["REVIEW", "mine", "sub/f", "3 files"]);

    github.merge_pull_request(1).await;
    github.add_files(&[("later", "later\n")]).await;
    world.run(&["sync", &id]).await.ok().notes(&["Synced 4 changed files"]);
    assert_eq!(world.run(&["diff", &id]).await.ok().out, "");
    world.in_sandbox(&id, "echo z >>later").await.ok();
    world.run(&["pr", &id]).await.ok().notes(&["Pushed 1 commit", "Opened #2"]);
    assert_eq!(github.git(&["diff", "--name-only", &format!("main...{}", branch(&id))]).await, "later");
    world.run(&["rm", &id]).await.ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_path_behind_a_filter_is_not_pushed_however_it_was_committed() {
    let (world, github) = signed_in().await;
    github.add_files(&[(".gitattributes", "secrets/** filter=git-crypt\n"), ("secrets/old", "ciphertext")]).await;
    let id = world.agent_with(&SHOP, "git status --porcelain; echo plain >secrets/new").await;
    world.run(&["pr", &id]).await.exits(1).notes(&["secrets/new"]);
    world
        .in_sandbox(
            &id,
            "git -c filter.git-crypt.clean=cat add -A; git commit -qm plain; git rm -q secrets/new; touch other",
        )
        .await
        .ok();
    world.run(&["pr", &id]).await.exits(1).notes(&["secrets/new is behind git's filter `git-crypt`"]);
    assert_eq!(github.branches().await, ["feature", "main"]);
    world.in_sandbox(&id, "git reset -q origin/main").await.ok();
    world.run(&["pr", &id]).await.ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn submodules_are_cloned_or_named_and_only_a_published_move_of_one_is_pushed() {
    let (world, github) = signed_in().await;
    github
        .maintain(
            "git clone -q --bare . ../acme/lib.git; for name in lib lost; do git -c protocol.file.allow=always submodule -q add ../acme/lib.git $name; done
             git config -f .gitmodules submodule.lib.url ../lib.git; git config -f .gitmodules submodule.lost.url ../lost.git
             git commit -qam submodules; git push -q ../acme/shop.git main",
        )
        .await;
    let id = world.agent_with(&SHOP, "echo edit >>lib/README").await;
    world.run(&["log", &id]).await.ok().prints(&["could not be fetched", "lost/"]);
    assert_eq!(
        world.in_sandbox(&id, "git status --porcelain; git -C lib log --format=%s").await.ok().out,
        " M lib\nfirst\n"
    );
    world.run(&["pr", &id]).await.exits(1).notes(&["submodule lib", "towline fetch"]);
    world.in_sandbox(&id, "git -C lib commit -qam unpublished").await.ok();
    world.run(&["pr", &id]).await.exits(1).notes(&["submodule lib"]);
    world
        .in_sandbox(&id, "git -C lib reset -q --hard HEAD~; git -C lib checkout -q --detach origin/main; echo x >x")
        .await
        .ok();
    world.run(&["pr", &id]).await.ok();
    assert_eq!(github.git(&["diff", "--name-only", "main", &branch(&id)]).await, "x");

    github.maintain("mv ../acme/lib.git ../acme/away.git").await;
    world.run(&["sync", &id]).await.exits(1).notes(&["nothing was synced", "lib/ could not be fetched"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leftover_in_gitmodules_hides_no_deletion() {
    let (world, github) = signed_in().await;
    github.add_files(&[(".gitmodules", "[submodule \"lib\"]\npath = lib\n"), ("lib/x", "x"), ("lib/y", "y")]).await;
    let id = world.agent_with(&SHOP, "rm lib/x").await;
    world.run(&["pr", &id]).await.ok();
    assert_eq!(github.git(&["diff", "--name-only", "main", &branch(&id)]).await, "lib/x");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_account_that_cannot_push_hears_so_at_the_start() {
    let (world, github) = signed_in().await;
    assert!(!world.run(&["start", "--repository", "acme/shop", "go"]).await.ok().err.contains("pushed"));
    github.make_read_only(true);
    let started = world.run(&["start", "--model", "shell", "--repository", "acme/shop", "true"]).await.ok();
    let id = started.notes(&["cannot be pushed", "may only read acme/shop"]).out;
    world.run(&["attach", id.trim()]).await.ok().prints(&["cannot be pushed", "Write access"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs git-lfs"]
async fn lfs_files_go_in_real_and_come_home_as_pointers_with_their_objects() {
    let (world, github) = signed_in().await;
    world.sh("git lfs install >/dev/null; git lfs track '*.bin' >/dev/null; for n in $(seq 101); do echo $n >$n.bin; done; save lfs; git push -q 2>&1");
    let look = "cat 1.bin; git status --porcelain; rm 101.bin; git checkout -- .; cat 101.bin; git status --porcelain";
    let edit = "echo middle >1.bin; git commit -qam middle; echo last >1.bin";
    let by_path = world.outside("repo").to_str().unwrap().to_owned();
    for flags in [&[][..], &["--repository", &by_path], &SHOP] {
        let id = world.agent_with(flags, "true").await;
        assert_eq!(world.in_sandbox(&id, look).await.ok().out, "1\n101\n", "{flags:?}");
        world.in_sandbox(&id, edit).await.ok();
        let branch = branch(&id);
        if flags == SHOP {
            world.in_sandbox(&id, "git push").await.exits(1).notes(&["GH008"]);
            world.run(&["pr", &id]).await.ok();
            assert_eq!(github.lfs_objects().len(), 103);
            world.sh(&format!("rm -r .git/lfs; git fetch -q origin {branch}:{branch}"));
        } else {
            world.run(&["fetch", &id]).await.ok();
        }
        let contents = world.sh(&format!("for at in {branch}~ {branch}; do git cat-file blob $at:1.bin | head -c 8; git cat-file --filters $at:1.bin; done"));
        assert_eq!(contents, "version middle\nversion last\n", "{flags:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn on_a_terminal_a_clone_shows_its_progress() {
    let (world, github) = signed_in().await;
    let gate = Gate::new();
    github.hold_clones(&gate);
    let mut pty = Pty::spawn(world.command(&["run", "--model", "shell", "--repository", "acme/shop", "cat README"]));
    pty.shows(&["cloning acme/shop"]).await;
    gate.open();
    assert!(pty.exits(0).await.0.contains("hello"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pull_request_has_none_of_the_lines_that_setup_wrote() {
    let (world, github) = signed_in().await;
    let flags = [&SHOP[..], &["--setup", "echo setup >>README"]].concat();
    let id = world.agent_with(&flags, "echo agent >>README; git commit -qam both").await;
    world.run(&["pr", &id]).await.ok();
    assert_eq!(github.git(&["show", &format!("{}:README", branch(&id))]).await, world.read("README") + "agent");
}
