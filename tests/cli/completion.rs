//! Completing agents' ids, with the Tab key in real shells.

use std::path::Path;

use towline_testkit::until;

use crate::pty::Pty;
use crate::world::World;

const HOSTILE: &str = "$(touch hit) `touch hit` a:b\\c %F\x1b[2J";
const SHOWN: &str = "$(touch hit) `touch hit` a:b\\c %F␛[2J";

#[tokio::test]
async fn completion_starts_no_server_and_gives_titles_as_text() {
    let world = World::new().await;
    let offered =
        async |words: &[&str]| world.run(&[&["completions", "fish", "--agents-after"], words].concat()).await.ok().out;
    assert_eq!(offered(&["attach", ""]).await, "");
    assert!(!world.outside("data").exists());
    let id = world.agent_with(&["--empty", "--title", HOSTILE], "true").await;
    let lines = until("an answer", async || Some(offered(&["send", "-q", ""]).await).filter(|it| !it.is_empty())).await;
    assert_eq!(lines, format!("{}\t{SHOWN}\n", &id[..8]));
    assert_eq!(offered(&["send", &id, ""]).await + &offered(&["send", "--"]).await, "");
}

#[tokio::test]
#[ignore = "needs zsh and fish"]
async fn bash_zsh_and_fish_complete_ids() {
    let mut world = World::new().await;
    let folder = Path::new(env!("CARGO_BIN_EXE_towline")).parent().unwrap();
    world.variables.push(("PATH".into(), format!("{}:{}", folder.display(), std::env::var("PATH").unwrap())));
    let other = world.agent_with(&["--empty", "--title", "the other"], "true").await;
    let id = world.agent_with(&["--empty", "--title", HOSTILE], "true").await;
    // zsh loads its script as it does from a package.
    world.sh("mkdir ../functions; towline completions zsh > ../functions/_towline");
    let shells = [
        ("bash", "--norc", "source <(towline completions bash)", "\t\t", ["", ""]),
        ("zsh", "-f", "fpath+=(../functions); autoload compinit; compinit -u", "\t", [SHOWN, "the other"]),
        ("fish", "--private", "towline completions fish | source", "\t", [SHOWN, "the other"]),
    ];
    for (shell, flag, load, keys, titles) in shells {
        let mut command = tokio::process::Command::from(world.program(shell));
        command.arg(flag).env("LANG", "C.UTF-8").kill_on_drop(true);
        let mut pty = Pty::spawn(command);
        pty.press(&format!("{load}; expr 1000 + 234\r"));
        pty.shows(&["1234"]).await;
        pty.press(&format!("towline log {}\t\r", &other[..6]));
        pty.shows(&[&other[..8], "true"]).await;
        pty.press(&format!("towline cp {}\t{shell} -\r", &other[..6]));
        pty.shows(&[&format!("cannot read /workspace/{shell}")]).await;
        pty.press("clear; expr 2000 + 345\r");
        pty.shows(&["2345"]).await;
        pty.press(&format!("towline attach {keys}"));
        pty.shows(&[&id[..8], titles[0]]).await;
        pty.shows(&[&other[..8], titles[1]]).await;
    }
    assert!(!world.path("hit").exists());
}
