use std::time::Duration;

use towline_link::{Command, End};

use crate::rig::{PATIENCE, Rig, assert_says, contents, patiently, refusal, run, sh};

/// Leaves the session, loses its parent, and ignores the signals that can be ignored.
const ESCAPE: &str = "(setsid bash -c 'trap \"\" TERM HUP; sleep 1000 & exec sleep 1000' &)";

async fn until_printed(command: &Command, text: &str) {
    patiently(async { while !command.output().await.unwrap().contains(text) {} }).await;
}

fn named_file(output: &str) -> &str {
    output.split_whitespace().find(|word| word.starts_with("/.towline/")).expect("no file is named")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_gives_its_end_and_both_outputs_in_order() {
    let rig = Rig::new().await;
    let outcome = run(&rig, "pwd; echo err >&2; cat; echo out >/dev/stdout; exit 3").await;
    assert_eq!((outcome.end, outcome.output.as_str()), (End::Exited(3), "/workspace\nerr\nout\n"));
    assert_eq!(run(&rig, "kill -9 $$").await.end, End::Signalled(9));
    assert_eq!(run(&rig, "").await.end, End::Exited(0));
    sh(&rig, "rmdir /workspace").await;
    assert_eq!(sh(&rig, "pwd").await, "/workspace");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_inherits_nothing_of_the_proxy() {
    let rig = Rig::new().await;
    assert_eq!(sh(&rig, "ls /proc/$$/fd").await, "0\n1\n2");
    assert_eq!(sh(&rig, "yes | head -n1 >/dev/null; echo ${PIPESTATUS[0]}").await, "141");
    let own = std::fs::read_to_string("/proc/self/oom_score_adj").unwrap();
    assert_eq!(sh(&rig, "cat /proc/self/oom_score_adj").await, "1000");
    // The proxy puts its own score back just after the shell has started.
    sh(&rig, &format!("until [ $(</proc/1/oom_score_adj) = {} ]; do :; done", own.trim())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_signal_from_a_command_ends_the_proxy() {
    let rig = Rig::new().await;
    sh(&rig, "for signal in {1..31} {34..64}; do kill -$signal 1; done").await;
    assert_eq!(sh(&rig, "echo alive").await, "alive");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_background_child_neither_holds_the_result_nor_loses_its_output() {
    let rig = Rig::new().await;
    let command = "mkfifo go done; (read <go; head -c 1M /dev/zero; echo $? >done) & echo started";
    assert_eq!(sh(&rig, command).await, "started");
    assert_eq!(rig.process_count().await.unwrap(), 1);
    assert_eq!(sh(&rig, "echo >go; cat done").await, "0");
    // The orphan is reaped, so not even a zombie is left.
    sh(&rig, "while set -- /proc/[0-9]*; [ $# -gt 2 ]; do :; done").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_timeout_ends_descendants_that_left_the_session() {
    let rig = Rig::new().await;
    let command = rig.exec(&format!("{ESCAPE}; sleep 1000"), Duration::from_millis(300)).await.unwrap();
    assert_eq!(command.wait().await.unwrap().end, End::TimedOut);
    assert_eq!(rig.process_count().await.unwrap(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kill_ends_one_command_with_all_its_descendants_and_keeps_its_output() {
    let rig = Rig::new().await;
    sh(&rig, "sleep 1000 &").await;
    let script = format!("{ESCAPE}; hop() {{ setsid bash -c hop & }}; export -f hop; hop; echo ready; sleep 1000");
    let command = rig.exec(&script, Duration::MAX).await.unwrap();
    until_printed(&command, "ready").await;
    let outcome = command.clone().kill().await.unwrap();
    assert_eq!((outcome.end, outcome.output.as_str()), (End::Killed, "ready\n"));
    assert_eq!(rig.process_count().await.unwrap(), 1);
    assert_eq!(command.wait().await.unwrap(), outcome);
    assert_eq!(command.kill().await.unwrap(), outcome);
    assert_eq!(command.output().await.unwrap(), outcome.output);
}

#[tokio::test(flavor = "multi_thread")]
async fn ending_all_processes_leaves_a_sandbox_that_still_runs_commands() {
    let rig = Rig::new().await;
    sh(&rig, &format!("{ESCAPE}; hop() {{ setsid bash -c hop & }}; export -f hop; hop")).await;
    rig.end_processes().await.unwrap();
    assert_eq!(rig.process_count().await.unwrap(), 0);
    assert_eq!(sh(&rig, "echo alive").await, "alive");
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_the_last_handle_kills_the_command() {
    let rig = Rig::new().await;
    let command = rig.exec(&format!("{ESCAPE}; echo ready; sleep 1000"), Duration::MAX).await.unwrap();
    until_printed(&command, "ready").await;
    drop(command);
    patiently(async { while rig.process_count().await.unwrap() > 0 {} }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn long_output_is_cut_between_characters_and_kept_whole() {
    let rig = Rig::new().await;
    for shift in ["", "a", "ab"] {
        let output =
            sh(&rig, &format!("printf '{shift}'; yes € | head -n 50000 | tr -d '\\n'; printf '{shift}.'")).await;
        assert!(output.len() <= 64 << 10 && !output.contains('\u{fffd}'));
        assert!(output.starts_with(&format!("{shift}€")) && output.ends_with(&format!("€{shift}.")));
        let whole = format!("{shift}{}{shift}.", "€".repeat(50000));
        assert!(contents(&rig, named_file(&output)).await == whole.as_bytes());
    }
    assert_eq!(sh(&rig, "head -c 65536 /dev/zero | tr '\\0' x").await, "x".repeat(65536));
}

#[tokio::test(flavor = "multi_thread")]
async fn bytes_that_are_not_text_come_back_bounded() {
    let rig = Rig::new().await;
    assert_eq!(sh(&rig, "printf 'a\\0\\377b'").await, "a\u{fffd}\u{fffd}b");
    let output = sh(&rig, "head -c 30000 /dev/zero").await;
    assert!(output.len() <= 64 << 10);
    assert_eq!(contents(&rig, named_file(&output)).await, [0; 30000]);
}

#[tokio::test(flavor = "multi_thread")]
async fn endless_output_ends_the_command() {
    let rig = Rig::new().await;
    let outcome = run(&rig, "yes").await;
    assert_eq!(outcome.end, End::Killed);
    assert!(outcome.output.len() <= 64 << 10);
    assert_says(outcome.output.lines().last().unwrap(), "ended for printing");
    assert_eq!(rig.process_count().await.unwrap(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_huge_command_runs_and_one_with_nul_is_refused() {
    let rig = Rig::new().await;
    assert_eq!(sh(&rig, &format!("wc -c <<END\n{}\nEND", "x".repeat(300_000))).await, "300001");
    assert_says(refusal(rig.exec("echo \0", PATIENCE).await.unwrap().wait().await), "NUL");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_call_can_ask_for_less_output_and_for_the_end_of_it_so_far() {
    let rig = Rig::new().await;
    let command = rig.exec_within("yes € | head -n 5000; printf ready; sleep 1000", PATIENCE, 16 << 10).await.unwrap();
    until_printed(&command, "ready").await;
    assert_eq!(command.tail().await.unwrap(), format!("\n{}ready", "€\n".repeat(1022)));
    assert!(!command.has_ended() && !command.is_kill_asked());
    rig.end_processes().await.unwrap();
    let output = command.wait().await.unwrap().output;
    assert!(command.has_ended() && command.is_kill_asked());
    assert!(output.len() <= 16 << 10);
    assert!(contents(&rig, named_file(&output)).await.starts_with(format!("{}ready", "€\n".repeat(5000)).as_bytes()));
    assert_eq!(command.tail().await, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_held_command_has_its_shell_and_runs_only_when_it_is_let_go() {
    let rig = Rig::new().await;
    let processes = async |count| patiently(async { while rig.process_count().await.unwrap() != count {} }).await;
    let dropped = rig.hold("touch dropped", PATIENCE, 1000).unwrap();
    processes(1).await;
    drop(dropped);
    processes(0).await;

    let held = rig.hold("ls; cat; ls /proc/$$/fd; exit 3", PATIENCE, 1000).unwrap();
    processes(1).await;
    sh(&rig, "touch later").await;
    let outcome = held.go().unwrap().wait().await.unwrap();
    assert_eq!((outcome.end, outcome.output.as_str()), (End::Exited(3), "later\n0\n1\n2\n"));

    let held = rig.hold("echo (x)", PATIENCE, 1000).unwrap();
    assert_says(held.go().unwrap().wait().await.unwrap().output, "line 1: `echo (x)'");

    // A shell that has been ended meanwhile is started again.
    let held = rig.hold("echo ran", PATIENCE, 1000).unwrap();
    processes(1).await;
    rig.end_processes().await.unwrap();
    assert_eq!(held.go().unwrap().wait().await.unwrap().output, "ran\n");
}
