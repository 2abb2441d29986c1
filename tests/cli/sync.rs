//! `sync`.

use towline_testkit::Reply;

use crate::going_in::SUBMODULE;
use crate::world::World;

async fn changed(world: &World, args: &[&str]) -> Vec<String> {
    let patch = world.run(&[&["diff"], args].concat()).await.ok().out;
    patch
        .lines()
        .filter(|line| line.starts_with(['+', '-']) && !line.starts_with("+++") && !line.starts_with("---"))
        .map(String::from)
        .collect()
}

#[tokio::test]
async fn the_users_changes_arrive_and_are_not_the_agents_work_also_after_a_rewind_or_a_fork() {
    let world = World::after("seq 9 >n; mkdir old; touch old/f; echo build >.gitignore; save numbers").await;
    let id = world.agent_with(&["--setup", "touch generated"], "sed -i s/1/one/ n; git commit -qam one; mkdir build; touch build/out build/forced; git add -f build/forced").await;
    world.run(&["sync", &id]).await.ok().notes(&["has all of it already"]);
    world.sh("sed -i s/9/nine/ n; git rm -qr old; save nine; echo loose >loose");
    let synced: serde_json::Value = serde_json::from_str(&world.run(&["sync", &id, "--json"]).await.ok().out).unwrap();
    assert_eq!((&synced["changedFiles"], &synced["conflicts"]), (&3.into(), &serde_json::json!([])));

    let look = "sed -n '1p;9p' n; echo * build/*; git status --porcelain; git log -1 --format=%s main; git merge-base --is-ancestor main HEAD";
    let expected = "one\nnine\na.txt build generated loose n build/forced build/out\nA  build/forced\n?? generated\n?? loose\nnine\n";
    assert_eq!(world.in_sandbox(&id, look).await.ok().out, expected);
    assert_eq!(changed(&world, &[&id]).await, ["-1", "+one"]);
    world.run(&["steps", &id]).await.ok().prints(&["Before a sync", "Synced 3 files"]);
    let fork = world.run(&["fork", &id]).await.ok().out;
    assert_eq!(changed(&world, &[fork.trim()]).await, ["-1", "+one"]);

    let after = synced["checkpoint"].as_u64().unwrap();
    world.run(&["rewind", &id, &(after - 1).to_string()]).await.ok();
    assert_eq!(world.in_sandbox(&id, "tail -n1 n").await.ok().out, "9\n");
    assert_eq!(changed(&world, &[&id]).await, ["-1", "+one"]);
    assert_eq!(changed(&world, &[&id, "--to", &after.to_string()]).await, ["-1", "+one"]);
    world.run(&["rewind", &id, &after.to_string()]).await.ok();
    world.run(&["serve", "--stop"]).await.ok();

    let branch = world.run(&["fetch", &id]).await.ok().out;
    assert_eq!(world.sh(&format!("git diff --name-only main...{branch}")), "build/forced\nloose\nn\n");
    world.run(&["apply", &id]).await.ok();
    assert_eq!(world.sh("sed -n '1p;9p' n"), "one\nnine\n");
}

#[tokio::test]
async fn what_was_applied_and_touched_up_is_no_conflict() {
    let world = World::after("").await;
    let id = world.agent_after("echo two >>a.txt; git commit -qam two").await;
    world.run(&["apply", &id]).await.ok();
    world.sh("sed -i s/two/TWO/ a.txt; save 'Take it'");
    world.in_sandbox(&id, "echo b >b").await.ok();
    assert!(!world.run(&["sync", &id]).await.ok().err.contains("conflict"));
    assert_eq!(world.in_sandbox(&id, "cat a.txt; git status --porcelain").await.ok().out, "one\nTWO\n?? b\n");
    assert_eq!(changed(&world, &[&id]).await, ["+b"]);
    world.run(&["apply", &id]).await.ok();
    assert_eq!([world.read("a.txt"), world.read("b")], ["one\nTWO\n", "b\n"]);
}

#[tokio::test]
async fn the_advice_on_a_conflict_has_the_model_resolve_it_once_its_turn_is_over() {
    let world = World::after(r"printf '\0old' >picture; save picture").await;
    world.model.script(Reply::new().bash(r"echo agent >a.txt; printf '\0agent' >picture; git commit -qam agent"));
    let gate = world.hold_next_reply();
    let id = world.run(&["start", "go"]).await.ok().out.trim().to_owned();
    gate.reached().await;
    world.sh(r"echo user >a.txt; printf '\0user' >picture; save user");
    world.run(&["apply", &id]).await.exits(1).notes(&[&format!("towline sync {}", &id[..8])]);

    world.model.script(Reply::new().bash(
        "cat a.txt; git status --porcelain; echo both >a.txt; mv picture~agent picture; git commit -qa --no-edit",
    ));
    let syncing = world.spawn(&["sync", &id]);
    gate.open();
    syncing.end().await.ok().notes(&["2 conflicts", "a.txt", "picture"]);
    world.run(&["attach", &id]).await.ok();
    let heard = world.model.request(3).await;
    assert!(heard.body.to_string().contains("picture~agent"));
    let seen = "<<<<<<< user\nuser\n=======\nagent\n>>>>>>> agent\nUU a.txt\nUU picture\n?? picture~agent";
    assert_eq!(heard.tool_results().last().unwrap().trim(), seen);
    world.run(&["apply", &id]).await.ok();
    assert_eq!([world.read("a.txt"), world.read("picture")], ["both\n", "\0agent"]);
    world.in_sandbox(&id, "git merge-base --is-ancestor main HEAD").await.ok();
}

#[tokio::test]
async fn submodules_are_added_and_moved_and_a_clash_of_a_file_with_a_folder_changes_nothing() {
    let world = World::after("").await;
    let id = world.agent_after("mkdir clash; touch clash/f").await;
    world.sh(&format!("{SUBMODULE}; touch clash"));
    world.run(&["sync", &id]).await.exits(1).notes(&["clash/f cannot be merged", "nothing was synced"]);
    world.sh("rm clash");
    let look = "git status --porcelain -uno; git submodule status; cat sub/s.txt; git -C sub status --porcelain";
    for change in ["", "(cd sub; echo ten >>s.txt; save ten); save moved"] {
        world.sh(change);
        world.run(&["sync", &id]).await.ok();
        assert_eq!(world.in_sandbox(&id, look).await.ok().out, world.sh(look));
    }
    world.sh("git rm -q sub; save removed");
    world.run(&["sync", &id]).await.ok();
    assert_eq!(world.in_sandbox(&id, "echo *; git status --porcelain").await.ok().out, "a.txt clash\n?? clash/\n");
}

#[tokio::test]
async fn a_file_that_the_user_now_ignores_stays_on_their_machine() {
    let world = World::after("seq 9 >settings; save settings").await;
    let id = world.agent_after("sed -i s/1/one/ settings").await;
    world.sh("git rm -q --cached settings; echo settings >.gitignore; echo hunter2 >>settings; save private");
    world.run(&["sync", &id]).await.ok();
    assert_eq!(world.in_sandbox(&id, "sed -n '1p;$p' settings").await.ok().out, "one\n9\n");
}

#[tokio::test]
async fn giving_up_on_a_conflict_never_undoes_the_users_commits() {
    let world = World::after("").await;
    let id = world.agent_after("echo agent >a.txt; git commit -qam agent").await;
    world.sh("echo user >a.txt; echo z >z; save user");
    world.run(&["sync", &id]).await.ok().notes(&["1 conflict"]);
    world.run(&["attach", &id]).await;
    world.run(&["apply", &id]).await.exits(1).notes(&["a.txt", "left the conflict"]);
    world.run(&["fetch", &id]).await.ok().notes(&["conflict markers in a.txt"]);
    world.in_sandbox(&id, "git status; git merge --abort || git reset --hard").await.ok();
    world.run(&["apply", &id]).await.ok();
    assert_eq!([world.read("a.txt"), world.read("z")], ["user\n", "z\n"]);
}

#[tokio::test]
async fn a_merge_under_way_is_kept_and_an_amended_commit_is_undone() {
    let world = World::after("echo KEY >key; save key").await;
    let id = world.agent_after("git checkout -qb side; touch s; git add s; git commit -qm s; git checkout -q -; git merge -q --no-ff --no-commit side").await;
    world.sh("git rm -q key; git commit -q --amend --allow-empty -m amended");
    world.run(&["sync", &id]).await.exits(1).notes(&["has a merge under way"]);
    world.in_sandbox(&id, "git commit -qm merged").await.ok();
    world.run(&["sync", &id]).await.ok();
    assert_eq!(
        world.in_sandbox(&id, "git status --porcelain; git ls-tree --name-only HEAD").await.ok().out,
        "a.txt\ns\n"
    );
}
