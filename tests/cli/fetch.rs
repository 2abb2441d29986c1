//! `fetch`.

use crate::going_in::SUBMODULE;
use crate::world::World;

#[tokio::test]
async fn the_branch_has_the_agents_commits_and_follows_it_but_never_over_the_users_own() {
    let world = World::after("echo staged >staged; git add staged").await;
    let id = world
        .agent_with(
            &["--title", "The task", "--setup", "touch generated"],
            "echo b >b; git add b; git commit -qm 'Add b' b; echo c >c",
        )
        .await;
    let untouched = "git status --porcelain=v2 --branch; git rev-parse main; cksum .git/index";
    let before = world.sh(untouched);
    let branch = format!("towline/{}", &id[..8]);
    assert_eq!(world.run(&["fetch", &id]).await.ok().notes(&["2 commits"]).out, format!("{branch}\n"));
    assert_eq!(
        world.sh(&format!("git log --format='%s by %an' main..{branch}; git ls-tree --name-only {branch} | xargs")),
        "The task by Tester\nAdd b by Tester\na.txt b c staged\n"
    );
    assert_eq!(world.sh(untouched), before);
    world.run(&["fetch", &id]).await.ok().notes(&["already"]);

    world.in_sandbox(&id, "git add c; git commit -q --amend -m 'Add all'").await.ok();
    world.run(&["fetch", &id]).await.ok().notes(&["1 commit"]);
    assert_eq!(world.sh(&format!("git log --format=%s main..{branch}")), "Add all\n");

    world.sh(&format!("git worktree add -q ../review {branch}; cd ../review; save mine"));
    world.in_sandbox(&id, "echo d >d").await.ok();
    world.run(&["fetch", &id]).await.exits(1).notes(&["checked out in", "review", "git switch --detach"]);
    world.sh("git -C ../review switch -q --detach");
    world.run(&["fetch", &id]).await.exits(1).notes(&["not the agent's", &format!("git branch -m {branch} NAME")]);
    world.sh(&format!("git branch -m {branch} NAME"));
    world.run(&["fetch", &id]).await.ok();
    world.run(&["rm", &id]).await.ok();
}

#[tokio::test]
async fn a_submodules_part_goes_to_its_own_branch_and_a_repository_that_the_agent_made_is_plain_files() {
    let world = World::after(SUBMODULE).await;
    let id = world.agent_after("cd sub; echo ten >>s.txt; git commit -qam ten; echo new >new; mkdir ../own; cd ../own; git init -q; echo x >f; git add .; git commit -qm x").await;
    let branch = world.run(&["fetch", &id]).await.ok().notes(&["submodule sub"]).out;
    let checked_out = world.sh(&format!("git checkout -q {branch} git submodule -q update; git status --porcelain; tail -qn1 sub/s.txt sub/new own/f; git -C sub log -1 --format=%s HEAD~"));
    assert_eq!(checked_out, "ten\nnew\nx\nten\n");

    world.sh("git clone -q --branch main . ../bare-sub");
    world.run_in("../bare-sub", &["fetch", &id]).await.exits(1).notes(&["git submodule update --init"]);
    world.sh("cd ../bare-sub; git config submodule.sub.url $PWD/../lib; git submodule -q update --init --recursive");
    world.run_in("../bare-sub", &["fetch", &id]).await.ok();
}

#[tokio::test]
async fn shallow_sparse_blobless_and_older_clones_take_it_and_an_unrelated_one_does_not() {
    let world = World::after(
        "git clone -q --no-local . ../behind; mkdir in out; echo 1 >in/f; echo 1 >out/f; save second; git config uploadpack.allowFilter true
         git clone -q --depth 1 file://$PWD ../shallow; git clone -q --filter=blob:none --sparse file://$PWD ../partial
         git -C ../partial sparse-checkout set in; git worktree add -q ../linked; git init -q ../other; cd ../other; touch x; save other",
    )
    .await;
    let task = "echo 2 >in/f; git commit -qam two; echo 3 >in/g";
    let expected = "in/f\nin/g\n";
    for folder in ["../shallow", "../partial", "../linked"] {
        let id = world.run_in(folder, &["start", "--model", "shell", task]).await.ok().out;
        world.run(&["attach", id.trim()]).await.ok();
        let branch = world.run_in(folder, &["fetch", id.trim()]).await.ok().out;
        assert_eq!(
            world.sh(&format!("cd {folder}; git fsck --no-dangling; git diff --name-only HEAD {branch}")),
            expected,
            "{folder}"
        );
    }
    let id = world.agent_after(task).await;
    let branch = world.run_in("../behind", &["fetch", &id]).await.ok().out;
    assert_eq!(world.sh(&format!("cd ../behind; git rev-list --count {branch}")), "4\n");
    world.run_in("../other", &["fetch", &id]).await.exits(1).notes(&["shares no history"]);

    world.sh("git init -q ../unborn; echo mine >../unborn/mine");
    let id = world.run_in("../unborn", &["start", "--model", "shell", "echo new >new"]).await.ok().out;
    world.run(&["attach", id.trim()]).await.ok();
    let branch = world.run_in("../unborn", &["fetch", id.trim()]).await.ok().out;
    assert_eq!(world.sh(&format!("git -C ../unborn ls-tree --name-only {branch}")), "mine\nnew\n");
}

#[tokio::test]
async fn what_the_sandboxs_git_holds_is_checked_and_cannot_change_the_last_tree() {
    let world = World::after("").await;
    let id = world.agent_after("echo hidden >a.txt; git commit -qam hide; git update-index --assume-unchanged a.txt; echo one >a.txt; echo b >b").await;
    let branch = world.run(&["fetch", &id]).await.ok().out;
    assert_eq!(world.sh(&format!("git diff --name-only main {branch}")), "b\n");

    let tip = world.sh(&format!("git rev-parse {branch}"));
    let bad = r#"tree=$(printf '100644 blob %s\t.GIT\n' $(git rev-parse HEAD:a.txt) | git mktree); git update-ref HEAD $(git commit-tree -m bad -p HEAD $tree)"#;
    world.in_sandbox(&id, bad).await.ok();
    world.run(&["fetch", &id]).await.exits(1).notes(&["do not pass git's checks", "towline apply"]);
    assert_eq!(world.sh(&format!("git fsck --no-dangling 2>&1; git rev-parse {branch}")), tip);
    world.run(&["apply", &id]).await.ok();
}

#[tokio::test]
async fn a_filter_runs_the_users_script_and_never_the_agents() {
    let world = World::after("echo cat >clean; git config filter.tidy.clean 'sh ./clean'; save script").await;
    let mark = world.outside("ran").display().to_string();
    let script =
        format!("echo 'touch {mark}; cat' >clean; mkdir src; touch src/a; ln -s 'a filter=tidy' src/.gitattributes");
    let id = world.agent_after(&script).await;
    world.run(&["fetch", &id]).await.ok();
    assert!(!world.outside("ran").exists());
}

#[tokio::test]
async fn the_branch_ends_at_the_agents_commit_when_that_has_all_of_its_work() {
    let world = World::after(&format!(
        "{SUBMODULE}; (cd sub; echo ten >>s.txt; save ten); echo KEY=1 >tracked; save newer; echo KEY=2 >loose"
    ))
    .await;
    let scripts = [
        "git rm -q --cached tracked",
        "git mv sub moved",
        "git submodule -q deinit -f sub",
        "git -C sub checkout -q HEAD~",
    ];
    for script in scripts {
        let id = world.agent_after("printf 'loose\\ntracked\\n' >.gitignore; git add .gitignore").await;
        let head = world.in_sandbox(&id, &format!("{script}; git commit -qam work; git rev-parse HEAD")).await.ok().out;
        let branch = world.run(&["fetch", &id]).await.ok().out;
        assert_eq!(world.sh(&format!("git rev-parse {branch}")), head, "{script}");
        let patch = world.run(&["diff", &id]).await.ok().out;
        assert!(!patch.contains("deleted file"), "{script}: {patch}");
    }
}

#[tokio::test]
async fn a_clones_file_is_not_put_through_its_filter_twice() {
    let world = World::after(
        "git config filter.b.clean base64; git config filter.b.smudge 'base64 -d'
         echo '*.b filter=b' >.gitattributes; echo hello >a.b; echo other >c.b; save filtered",
    )
    .await;
    let id = world.agent_with(&["--repository", "."], "mv a.b moved.b; echo new >new.b").await;
    let branch = world.run(&["fetch", &id]).await.ok().out;
    let contents = format!("for file in moved.b new.b; do git cat-file --filters {}:$file; done", branch.trim());
    assert_eq!(world.sh(&contents), "hello\nnew\n");
    world.in_sandbox(&id, "echo more >>c.b").await.ok();
    world.run(&["fetch", &id]).await.exits(1).notes(&["c.b is behind git's filter `b`"]);
}

#[tokio::test]
async fn the_last_commit_has_staged_modes_and_none_of_the_lines_that_setup_wrote() {
    let world = World::after("touch tool; save tool; git config core.fileMode false").await;
    let script = "echo agent >>a.txt; touch new; git add new; git update-index --chmod=+x tool new";
    let id = world.agent_with(&["--setup", "echo setup >>a.txt"], script).await;
    let branch = world.run(&["fetch", &id]).await.ok().out;
    let look = format!("git show {0}:a.txt; git ls-tree {0} | cut -c1-6 | xargs", branch.trim());
    assert_eq!(world.sh(&look), "one\nagent\n100644 100755 100755\n");
}
