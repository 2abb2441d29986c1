//! `apply`, and the limits on what comes back. The merge's own cases are in the checkout crate.

use std::fs;
use std::time::Duration;

use rustix::process::Signal;

use crate::world::{PATIENCE, Running, World};

fn commit(world: &World, message: &str) {
    world.git(&["add", "-A"]);
    world.git(&["-c", "user.name=Ada", "-c", "user.email=ada@example.com", "commit", "-qm", message]);
}

#[tokio::test]
async fn a_change_lands_in_its_own_block_and_beside_uncommitted_ones() {
    let world = World::new().await;
    let block = "  a: 1\n  b: 2\n  c: 3\n  debug: false\n  d: 4\n  e: 5\n  f: 6\n  g: 7\n";
    let settings = format!("staging:\n{block}production:\n{block}");
    let numbers: String = (1..=20).map(|number| format!("{number}\n")).collect();
    world.write("settings.yaml", &settings);
    world.write("numbers", &numbers);
    commit(&world, "More");
    world.write("numbers", numbers.replace("\n2\n", "\nuncommitted\n"));
    let id = world.agent_after("sed -i 14s/false/true/ settings.yaml; sed -i s/^10$/ten/ numbers").await;

    let comments = "# a comment\n".repeat(7);
    world.write("settings.yaml", format!("{comments}{settings}"));
    world.write("numbers", world.read("numbers").replace("12", "twelve"));
    world.run(&["apply", &id]).await.ok().notes(&["merged", "numbers", "merged", "settings.yaml", "Applied"]);
    let production = block.replace("false", "true");
    assert_eq!(world.read("settings.yaml"), format!("{comments}staging:\n{block}production:\n{production}"));
    assert_eq!(
        world.read("numbers"),
        numbers.replace("\n2\n", "\nuncommitted\n").replace("10", "ten").replace("12", "twelve")
    );
}

#[tokio::test]
async fn a_follow_up_keeps_the_users_touch_up_and_the_advice_on_a_conflict_works() {
    let world = World::new().await;
    let id = world.agent_after(r"echo 'two  ' >> a.txt; printf '\0\1' > new.bin").await;
    world.run(&["apply", &id]).await.ok();
    assert_eq!([world.read("a.txt"), world.read("new.bin")], ["one\ntwo  \n", "\0\u{1}"]);
    world.run(&["apply", &id]).await.ok().notes(&["already applied"]);

    world.write("a.txt", "one\nmine\n");
    world.pipe("echo new > b.txt", &["attach", &id]).await.ok();
    world.run(&["apply", &id]).await.ok();
    assert_eq!([world.read("a.txt"), world.read("b.txt")], ["one\nmine\n", "new\n"]);

    world.pipe("sed -i s/two/three/ a.txt; mkdir sub; echo c > sub/c; rm b.txt", &["attach", &id]).await.ok();
    let refused = world.run(&["apply", &id]).await.exits(1);
    refused.notes(&["nothing was applied", "a.txt: changed here", "--conflicts", "PATH"]);
    assert!(world.path("b.txt").exists() && !world.path("sub").exists());

    fs::create_dir(world.path("sub")).unwrap();
    let in_sub =
        async |path| Running::new(world.command(&["apply", &id, path]).current_dir(world.path("sub"))).end().await;
    in_sub("../../home").await.exits(1).notes(&["outside this working tree"]);
    in_sub("a.txt").await.exits(1).notes(&["changed nothing at ./sub/a.txt"]);
    in_sub(".").await.ok();
    assert!(world.path("b.txt").exists() && world.read("sub/c") == "c\n");

    world.run(&["apply", &id, "--conflicts"]).await.exits(1).notes(&["deleted", "b.txt", "1 conflict", "a.txt"]);
    assert_eq!(world.read("a.txt"), "one\n<<<<<<< yours\nmine\n=======\nthree  \n>>>>>>> agent\n");

    let idle = world.agent_after("true").await;
    world.run(&["apply", &idle]).await.ok().notes(&["nothing to apply"]);
}

#[tokio::test]
async fn a_killed_apply_leaves_each_file_old_or_new_and_can_be_run_again() {
    let world = World::new().await;
    let names: Vec<_> = (100..600).map(|number| format!("file{number}")).collect();
    names.iter().for_each(|name| world.write(name, "1\n2\n3\n"));
    let id = world.agent_after("sed -i s/1/one/ file*").await;
    world.write("file100", "1\n2\nmine\n");
    let apply = world.spawn(&["apply", &id]);
    let first_written = async {
        while !world.read("file100").contains("one") {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(PATIENCE, first_written).await.unwrap();
    apply.signal(Signal::KILL);
    apply.end().await;
    assert!(names[1..].iter().all(|name| ["1\n2\n3\n", "one\n2\n3\n"].contains(&&*world.read(name))));

    world.run(&["exec", &id, "--", "sh", "-c", "sed -i s/one/uno/ file*"]).await.ok();
    world.run(&["apply", &id]).await.ok();
    assert_eq!(world.read("file100"), "uno\n2\nmine\n");
    assert!(names[1..].iter().all(|name| world.read(name) == "uno\n2\n3\n"));
}

#[tokio::test]
async fn only_a_repository_that_shares_the_agents_history_takes_its_work() {
    let world = World::new().await;
    world.git(&["clone", "-q", "--no-local", ".", "../behind"]);
    world.write("b.txt", "b\n");
    commit(&world, "Newer");
    let id = world.agent_after("echo two >> a.txt; rm -rf .git; git init -q").await;
    let apply_in =
        async |name| Running::new(world.command(&["apply", &id]).current_dir(world.outside(name))).end().await;
    apply_in("behind").await.ok();
    assert_eq!(world.read("../behind/a.txt"), "one\ntwo\n");

    fs::remove_dir_all(world.path(".git")).unwrap();
    world.git(&["init", "-q"]);
    let unborn = world.agent_after("echo c > c.txt").await;
    world.run(&["apply", &unborn]).await.ok();
    commit(&world, "Another project");
    apply_in("repo").await.exits(1).notes(&["shares no history"]);
    assert_eq!([world.read("a.txt"), world.read("c.txt")], ["one\n", "c\n"]);
}

#[tokio::test]
async fn files_that_are_too_large_are_named_and_the_rest_can_be_had() {
    let world = World::new().await;
    let ran = world.run(&["run", "--model", "shell", "echo two >> a.txt; truncate -s 1T huge"]).await;
    ran.exits(1).notes(&["huge (1048576 MiB)", ".gitignore"]);
    let id = world.only_agent().await["id"].as_str().unwrap().to_owned();
    assert_eq!(world.run(&["diff", &id]).await.exits(1).notes(&["huge"]).out, "");
    world.run(&["apply", &id]).await.exits(1).notes(&["nothing was applied", "huge: too large"]);
    world.run(&["apply", &id, "a.txt"]).await.ok();
    assert_eq!(world.read("a.txt"), "one\ntwo\n");

    world.run(&["exec", &id, "--", "sh", "-c", "rm huge; seq -f part%02g 50 | xargs truncate -s 600M"]).await.ok();
    world.run(&["diff", &id]).await.exits(1).notes(&["part50 (600 MiB)", "and 44 more"]);
    world.run(&["exec", &id, "--", "sh", "-c", "echo 'part*' > .gitignore"]).await.ok();
    world.run(&["diff", &id]).await.ok().prints(&["+two"]);

    fs::File::create(world.path("disk.img")).unwrap().set_len(1 << 40).unwrap();
    world.run(&["start", "go"]).await.exits(1).notes(&["disk.img is a sparse file"]);
    assert_eq!(world.only_agent().await["id"], *id);
}

#[tokio::test]
async fn work_that_was_applied_and_discarded_comes_back_also_into_a_file_that_was_edited_since() {
    let world = World::new().await;
    world.write("a.txt", "one\ntwo\nthree\nfour\n");
    world.git(&["add", "."]);
    let id = world.agent_after("sed -i s/one/AGENT/ a.txt").await;
    world.run(&["apply", &id]).await.ok();
    world.write("a.txt", "one\ntwo\nthree\nfour\nmine\n");
    world.run(&["apply", &id]).await.ok();
    assert_eq!(world.read("a.txt"), "AGENT\ntwo\nthree\nfour\nmine\n");
}

#[tokio::test]
async fn uncommitted_changes_that_the_agent_has_stashed_stay() {
    let world = World::after("seq 9 >n; save numbers; sed -i s/2/mine/ n; echo mine >>a.txt; echo mine >loose").await;
    let id = world.agent_after("sed -i s/5/first/ n").await;
    world.run(&["apply", &id]).await.ok();
    world.in_sandbox(&id, "git stash -qu; sed -i s/8/second/ n").await.ok();
    assert!(!world.run(&["diff", &id]).await.ok().prints(&["+second"]).out.contains("mine"));
    world.run(&["apply", &id]).await.ok().notes(&["a.txt, loose, n stay", "stashed"]);
    let look = "grep -h '[a-z]' n a.txt loose | xargs";
    assert_eq!(world.sh(look), "mine first second one mine mine\n");
    let branch = world.run(&["fetch", &id]).await.ok().out;
    assert_eq!(world.sh(&format!("git grep -c mine {} | wc -l", branch.trim())), "3\n");
    world.run(&["sync", &id]).await.exits(1).notes(&["stashed your uncommitted changes", "git stash pop"]);

    world.in_sandbox(&id, "git commit -qam second; git stash pop -q; sed -i s/second/third/ n").await.ok();
    world.run(&["apply", &id]).await.ok();
    assert_eq!(world.sh(look), "mine first third one mine mine\n");
}

#[tokio::test]
async fn uncommitted_changes_that_the_agent_has_thrown_away_are_named_and_kept() {
    let world = World::after("echo mine >>a.txt; mkdir d; echo mine >d/loose").await;
    let id = world.agent_after("git reset -q --hard; git clean -qfd").await;
    let copies = format!(".git/towline/discarded/{id}");
    world.run(&["apply", &id]).await.ok().notes(&["thrown away", "a.txt, d/loose", &copies]);
    world.in_sandbox(&id, "echo agent >a.txt").await.ok();
    world.run(&["apply", &id]).await.ok();
    assert_eq!(
        world.sh(&format!("test ! -e d; cat a.txt {copies}/a.txt {copies}/d/loose")),
        "agent\none\nmine\nmine\n"
    );
}

#[tokio::test]
async fn a_sparse_checkout_gets_only_the_files_that_the_agent_has_edited() {
    let world =
        World::after("mkdir in out; seq 9 | tee in/f out/f >out/g; save more; git sparse-checkout set in").await;
    let id = world.agent_after("git sparse-checkout set out; sed -i s/1/one/ out/f").await;
    world.run(&["diff", &id, "--stat"]).await.ok().prints(&["out/f", "1 file"]);
    world.sh("cp -a . ../wide; cd ../wide; git sparse-checkout disable; sed -i s/9/nine/ out/f");
    for (folder, expected) in [(".", "in/f out/f one\n"), ("../wide", "in/f out/f out/g one nine\n")] {
        world.run_in(folder, &["apply", &id]).await.ok();
        assert_eq!(world.sh(&format!("cd {folder}; echo */* $(grep '[a-z]' out/f)")), expected);
    }
}

#[tokio::test]
async fn a_fork_knows_what_was_applied_from_its_parent_before_it_was_forked() {
    let world = World::new().await;
    let parent = world.agent_after("echo parent >a.txt; echo b >b").await;
    world.run(&["apply", &parent]).await.ok();
    let early = world.run(&["fork", &parent, "--at", "0"]).await.ok().out;
    world.in_sandbox(early.trim(), "echo early >a.txt").await.ok();
    world.run(&["apply", early.trim()]).await.exits(1).notes(&["a.txt: changed here"]);

    let fork = world.run(&["fork", &parent]).await.ok().out;
    world.run(&["rm", &parent]).await.ok();
    world.in_sandbox(fork.trim(), "echo fork >a.txt; rm b").await.ok();
    world.run(&["apply", fork.trim()]).await.ok();
    assert_eq!(world.sh("echo *; cat a.txt"), "a.txt\nfork\n");
}

#[tokio::test]
#[ignore = "needs git-lfs"]
async fn a_stashed_change_to_an_lfs_file_stays() {
    let world = World::after(
        r"git lfs install; git lfs track '*.bin'; printf '\0old' >a.bin; save picture; printf '\0mine' >a.bin",
    )
    .await;
    let id = world.agent_after("git stash -q; echo b >b").await;
    world.run(&["apply", &id]).await.ok().notes(&["a.bin stay"]);
    assert_eq!([world.read("a.bin"), world.read("b")], ["\0mine", "b\n"]);
}
