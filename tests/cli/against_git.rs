//! Random repositories, and random changes by the agent and the user. Git itself says what each command must give.
//!
//! `TOWLINE_SEEDS=100` tries more of them.

use std::collections::HashSet;
use std::time::Duration;

use fastrand::Rng;
use rustix::process::Signal;
use towline_testkit::GitHub;

use crate::clones::{SHOP, signed_in};
use crate::going_in::ROT13;
use crate::world::World;

const FILES: [&str; 9] = ["a", "b", "d/c", "d/e/f", "sp ace", "x.crlf", "y.rot", "z.bin", "sub/s"];

/// Every file that git would track, with its mode and its content. All that the repositories ignore is `*.tmp` or `*.log`.
const SURVEY: &str = r"find . -name .git -prune -o -name '*.tmp' -o -name '*.log' ! -name forced.log -o -type l -printf '%p -> %l\n' \
    -o -type f -perm -100 -printf '%p is executable\n' -exec cksum {} + -o -type f -exec cksum {} + | LC_ALL=C sort";

/// Makes the folder `$2` a copy of the files in `$1`, with no repository and nothing that is ignored.
const FLATTEN: &str = r"flatten() { mkdir -p $2; (cd $2; find . -mindepth 1 -maxdepth 1 ! -name .git -exec rm -rf {} +)
    tar -cC $1 --exclude=.git --exclude='*.tmp' --exclude='junk.log' . | tar -xC $2; }";

struct Case {
    random: Rng,
    /// Those that exist at the start.
    files: Vec<&'static str>,
}

impl Case {
    fn maybe(&mut self, one_in: u8, script: &str) -> String {
        if self.random.u8(..one_in) == 0 { format!("{script}\n") } else { String::new() }
    }

    /// A script that makes the repository, with commits on a branch of its own.
    fn repository(&mut self, has_lfs: bool) -> String {
        let mut script = "git init -q; echo '*.log' >.gitignore; echo '*.tmp' >>".to_owned();
        script += self.random.choice([".gitignore\n", ".git/info/exclude\n", "~/.config/git/ignore\n"]).unwrap();
        script += "echo '*.crlf text eol=crlf' >>";
        script +=
            self.random.choice([".gitattributes\n", ".git/info/attributes\n", "~/.config/git/attributes\n"]).unwrap();
        for setting in
            ["--global core.autocrlf true", "core.autocrlf input", "core.splitIndex true", "feature.manyFiles true"]
        {
            script += &self.maybe(4, &format!("git config {setting}"));
        }
        script += &self.maybe(2, &format!("{ROT13}; echo '*.rot filter=rot' >>.gitattributes"));
        if has_lfs {
            script += "git lfs install >/dev/null; git lfs track '*.bin' >/dev/null\n";
        }
        if self.random.bool() {
            script += "git init -q ../lib; (cd ../lib; seq -f 'line %g' 12 >s; save library); git submodule -q add ../lib sub\n";
        } else {
            self.files.retain(|file| !file.starts_with("sub/"));
        }
        script += "mkdir -p d/e; for f in a b d/c d/e/f 'sp ace' x.crlf y.rot z.bin; do seq -f \"line %g of $f\" 12 >\"$f\"; done
                   printf '\\0' >>z.bin; save first; git ls-files -z | xargs -0 rm -f 2>/dev/null || true; git checkout -q -- .\n";
        script + &self.maybe(2, "git checkout -qb feature; echo feature >feature; save feature")
    }

    /// A script that leaves work unfinished.
    fn state(&mut self) -> String {
        let merge = "git checkout -qb side; echo side >m; echo side >n; save side; git checkout -q -; echo own >m; save own; git merge side >/dev/null || true";
        self.maybe(4, merge)
            + &self.changes("start", 0..3)
            + &self.maybe(2, "git add -A -- . ':!m'")
            + &self.changes("late", 0..3)
    }

    /// A script in which `who` changes files. Line ends stay as they are.
    fn changes(&mut self, who: &str, count: std::ops::Range<u8>) -> String {
        let count = self.random.u8(count);
        let change = |_| {
            let file = self.random.choice(&self.files).unwrap();
            let line = self.random.u8(1..=12);
            let new = self.random.choice(["new", "d/new", "fresh/deep/new", "new.crlf"]).unwrap();
            let on_file = match self.random.u8(..14) {
                0..=5 => format!("sed -i '{line}s/line/{who}/' '{file}'"),
                6 => format!("rm '{file}'"),
                7 => format!("chmod +x '{file}'"),
                8 => format!("mv '{file}' '{file}-{who}'"),
                9 => format!("ln -sf {who} '{file}'"),
                10 => "touch junk.tmp junk.log".into(),
                _ => format!("mkdir -p $(dirname {new}); echo {who} >{new}"),
            };
            format!("if [ -f '{file}' ] && [ ! -L '{file}' ]; then {on_file}; fi\n")
        };
        (0..count).map(change).collect()
    }

    fn agents_work(&mut self) -> String {
        let mut script = self.changes("agent", 1..4);
        script += &self.maybe(2, "git add -A; git commit -qm work --allow-empty");
        script += &self.maybe(3, "echo forced >forced.log; git add -f forced.log");
        script += &self.maybe(3, "mkdir own; (cd own; git init -q; echo x >f; git add f; git commit -qm x)");
        script + &self.changes("AGENT", 0..3) + "echo done >done\n"
    }
}

fn survey(world: &World, folder: &str) -> String {
    world.sh(&format!("cd {folder}; {SURVEY}"))
}

/// What `git add -A` makes of the files in `folder`, and of those in its submodule.
fn added(world: &World, folder: &str) -> String {
    let list = "git add -A 2>/dev/null; [ ! -e forced.log ] || git add -f forced.log; git ls-tree -r $(git write-tree) | grep -v ^160000 || true";
    world.sh(&format!("cd {folder}; if [ -e sub/.git ]; then (cd sub; {list}); fi; {list}"))
}

async fn check_upload(world: &World, case: &mut Case, folder: &str) {
    let at = |name: &str| format!("{folder}/{name}");
    let id = world.run_in(&at("repo"), &["start", "--model", "shell", "true"]).await.ok().out.trim().to_owned();
    world.run(&["attach", &id]).await.ok();
    let status = "git status --porcelain=v2 2>/dev/null; git diff --stat 2>/dev/null; git diff --cached --stat";
    assert_eq!(world.in_sandbox(&id, status).await.ok().out, world.sh(&format!("cd {folder}/repo; {status}")));
    world.in_sandbox(&id, &case.agents_work()).await.ok();
    let sandbox = world.in_sandbox(&id, SURVEY).await.ok().out;
    world.sh(&format!(
        "{FLATTEN}; cd {folder}; for copy in applied fetched changed; do cp -a repo $copy; done; flatten repo patched"
    ));

    world.sh(&format!("cd {folder}/patched; {} diff {id} | HOME=/nowhere git -c core.attributesFile=/dev/null apply --whitespace=nowarn", env!("CARGO_BIN_EXE_towline")));
    assert_eq!(survey(world, &at("patched")), sandbox, "diff");

    let old = survey(world, &at("applied"));
    let killed = crate::world::Running::new(world.command(&["apply", &id]).current_dir(world.path(&at("applied"))));
    tokio::time::sleep(Duration::from_millis(case.random.u64(20..120))).await;
    killed.signal(Signal::KILL);
    killed.end().await;
    let either: HashSet<_> = old.lines().chain(sandbox.lines()).collect();
    assert!(survey(world, &at("applied")).lines().all(|line| either.contains(line)), "a killed apply");
    world.run_in(&at("applied"), &["apply", &id]).await.ok();
    assert_eq!(survey(world, &at("applied")), sandbox, "apply");

    let branch = world.run_in(&at("fetched"), &["fetch", &id]).await.ok().out;
    let branch = branch.trim();
    let list = |tip: &str| format!("git ls-tree -r {tip} | grep -v ^160000 || true");
    let inner = list(&format!("$(git -C .. rev-parse {branch}:sub)"));
    let fetched =
        world.sh(&format!("cd {folder}/fetched; if [ -e sub/.git ]; then (cd sub; {inner}); fi; {}", list(branch)));
    assert_eq!(fetched, added(world, &at("applied")), "fetch");

    world.sh(&format!("cd {folder}/changed\n{}", case.changes("user", 1..4)));
    let before = survey(world, &at("changed"));
    let merged = world.sh(&format!(
        "{FLATTEN}; cd {folder}; export HOME=/nowhere EMAIL=t@example.com GIT_AUTHOR_NAME=T GIT_COMMITTER_NAME=T; git init -q -b ours oracle
         echo '* -text -eol -filter !diff !merge' >oracle/.git/info/attributes
         commit() {{ flatten $1 oracle; git -C oracle add -Af; git -C oracle commit -qm $1 --allow-empty; }}
         commit repo; git -C oracle checkout -qb theirs; commit applied; git -C oracle checkout -q ours; commit changed
         git -C oracle merge -q -s recursive -X no-renames -X diff-algorithm=histogram theirs >/dev/null 2>&1 && echo clean || true"
    ));
    let applied = world.run_in(&at("changed"), &["apply", &id]).await;
    if merged.is_empty() {
        applied.exits(1).notes(&["nothing was applied"]);
        assert_eq!(survey(world, &at("changed")), before, "a refused apply");
        return;
    }
    applied.ok();
    assert_eq!(survey(world, &at("changed")), survey(world, &at("oracle")), "a merging apply");
    if world.in_sandbox(&id, "test -e .git/MERGE_HEAD").await.code == Some(0) {
        world.run_in(&at("changed"), &["sync", &id]).await.exits(1).notes(&["has a merge under way"]);
        world.in_sandbox(&id, "git merge --quit").await.ok();
    }
    world.run_in(&at("changed"), &["sync", &id]).await.ok();
    assert_eq!(world.in_sandbox(&id, SURVEY).await.ok().out, survey(world, &at("oracle")), "sync");
    assert!(
        world
            .run(&["diff", &id])
            .await
            .ok()
            .out
            .lines()
            .all(|line| !line.starts_with("diff") || line.contains("forced.log"))
    );
}

async fn check_pull_request(world: &World, github: &GitHub, case: &mut Case, folder: &str, base: &str) {
    // A clone can push nothing behind the user's own filter, or in a submodule.
    case.files.retain(|file| !file.ends_with(".rot") && !file.starts_with("sub/"));
    let id = world.agent_with(&[&SHOP[..], &["--ref", base]].concat(), "true").await;
    world.in_sandbox(&id, &case.agents_work().replace("junk.tmp", "")).await.ok();
    world.run(&["pr", &id]).await.ok();
    let url = world.sh("git remote get-url origin");
    world.sh(&format!(
        "cd {folder}; : >~/.config/git/attributes; git clone -q -c core.autocrlf=false -b {base} {} cloned",
        url.trim()
    ));
    let cloned = format!("{folder}/cloned");
    world.run_in(&cloned, &["apply", &id]).await.ok();
    assert_eq!(survey(world, &cloned), world.in_sandbox(&id, SURVEY).await.ok().out, "apply of a clone");
    let pushed = github.git(&["ls-tree", "-r", &format!("towline/{}", &id[..8])]).await;
    assert_eq!(
        pushed.lines().filter(|line| !line.starts_with("160000")).collect::<Vec<_>>(),
        added(world, &cloned).lines().collect::<Vec<_>>(),
        "pr"
    );
}

async fn check(first_seed: u64, seeds: u64, has_lfs: bool) {
    let (world, github) = signed_in().await;
    world.sh("cp ~/.gitconfig ~/plain");
    let seeds = std::env::var("TOWLINE_SEEDS").map_or(seeds, |count| count.parse().unwrap());
    for seed in first_seed..first_seed + seeds {
        let mut case = Case { random: Rng::with_seed(seed), files: FILES.into() };
        let folder = format!("../case-{seed}");
        let repository = case.repository(has_lfs);
        let state = case.state();
        println!("seed {seed}:\n{repository}{state}");
        world.sh(&format!(
            "url=$(git remote get-url origin); cp ~/plain ~/.gitconfig; rm -rf ~/.config/git; mkdir -p ~/.config/git {folder}/repo; cd {folder}/repo
             {repository}git push -q $url HEAD:refs/heads/base-{seed} 2>&1\n{state}"
        ));
        check_upload(&world, &mut case, &folder).await;
        check_pull_request(&world, &github, &mut case, &folder, &format!("base-{seed}")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_work_goes_in_and_comes_home_as_git_would_have_it() {
    check(0, 5, false).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs git-lfs"]
async fn so_it_does_with_lfs() {
    check(1000, 3, true).await;
}
