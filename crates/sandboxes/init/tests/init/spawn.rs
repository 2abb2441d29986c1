use bytes::Bytes;
use futures_util::FutureExt;
use towline_link::{Link, Output, Process};
use towline_wire::channel::{Control, Exec, ExecOutput, TerminalSize};

use crate::bare::Bare;
use crate::rig::{Rig, assert_says, noise, patiently, refusal, sh};

async fn script(link: &Link, script: &str) -> Process {
    link.spawn(&Exec::new(["bash", "-c", script])).await.unwrap()
}

async fn on_terminal(link: &Link, command: &[&str]) -> Process {
    let mut exec = Exec::new(command.iter().copied());
    exec.terminal = Some(TerminalSize { rows: 24, columns: 80 });
    link.spawn(&exec).await.unwrap()
}

/// Standard output, standard error, and the last response.
async fn finish(mut output: Output) -> (Vec<u8>, Vec<u8>, ExecOutput) {
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    loop {
        match patiently(output.next()).await.unwrap() {
            ExecOutput::Stdout(bytes) => stdout.extend_from_slice(&bytes),
            ExecOutput::Stderr(bytes) => stderr.extend_from_slice(&bytes),
            last => {
                assert_eq!(output.next().await, None);
                return (stdout, stderr, last);
            }
        }
    }
}

async fn shown(output: &mut Output, part: &str) {
    let mut seen = String::new();
    while !seen.contains(part) {
        match patiently(output.next()).await {
            Some(ExecOutput::Stdout(bytes)) => seen += &String::from_utf8_lossy(&bytes),
            other => panic!("{other:?} came after {seen:?}, and before {part:?}"),
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn bytes_pass_unchanged_and_the_exit_comes_last() {
    let rig = Rig::new().await;
    let mut exec = Exec::new(["sh", "-c", "cat; echo $PWD $EXTRA >&2; exit 3"]);
    exec.env.insert("EXTRA".into(), "given".into());
    let Process { mut input, output, control } = rig.spawn(&exec).await.unwrap();
    let data = Bytes::from(noise(3, 6 << 20));
    let sent = data.clone();
    let ((), (stdout, stderr, last)) = tokio::join!(async move { input.send(sent).await.unwrap() }, finish(output));
    assert!(stdout == data);
    assert_eq!((&stderr[..], last), (&b"/workspace given\n"[..], ExecOutput::Exited(3)));
    assert_says(refusal(control.send(Control::Signal(15)).await), "has ended");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_start_is_refused() {
    let rig = Rig::new().await;
    assert_says(
        refusal(rig.spawn(&Exec::new(["nonesuch"])).await),
        "\"nonesuch\" could not be started: it was not found",
    );
    assert_says(refusal(rig.spawn(&Exec::new(["/tmp"])).await), "Permission denied");
    assert_says(refusal(rig.spawn(&Exec::new(["echo", "a\0b"])).await), "nul");
    let mut exec = Exec::new(["true"]);
    exec.env.insert("PATH".into(), "/nowhere".into());
    assert_says(refusal(rig.spawn(&exec).await), "not found");
    exec.env.insert("A=B".into(), String::new());
    assert_says(refusal(rig.spawn(&exec).await), "name of a variable");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_background_child_neither_delays_the_exit_nor_dies_of_it() {
    let rig = Rig::new().await;
    sh(&rig, "mkfifo go done").await;
    let process = script(&rig, "(read <go; seq 100000 && echo lived >done) & echo left").await;
    assert_eq!(finish(process.output).await, (b"left\n".into(), vec![], ExecOutput::Exited(0)));
    assert_eq!(sh(&rig, "echo >go; cat done").await, "lived");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_signal_overtakes_stalled_input_and_output() {
    let rig = Rig::new().await;
    let Process { mut input, mut output, control } = script(&rig, "yes | cat").await;
    shown(&mut output, "y").await;
    while input.send(vec![0; 1 << 20].into()).now_or_never().is_some() {}
    assert_says(refusal(control.send(Control::Signal(0)).await), "no signal 0");
    control.send(Control::Signal(15)).await.unwrap();
    // Input for a program that has gone is discarded.
    for _ in 0..8 {
        patiently(input.send(vec![0; 1 << 20].into())).await.unwrap();
    }
    assert_eq!(finish(output).await.2, ExecOutput::Exited(143));
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_the_output_hangs_up_and_then_kills() {
    let rig = Rig::new().await;
    let stubborn = "(trap '' HUP; set -m; sleep 1000 & echo up; sleep 1000) & wait";
    let mut process = script(&rig, &format!("trap 'echo hung up >note' HUP; {stubborn}")).await;
    shown(&mut process.output, "up").await;
    drop(process.output);
    patiently(async { while rig.process_count().await.unwrap() > 0 {} }).await;
    assert_eq!(sh(&rig, "cat note").await, "hung up");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shell_on_a_terminal_has_job_control() {
    let rig = Rig::new().await;
    let Process { mut input, mut output, control } = on_terminal(&rig, &[]).await;
    let mut check = async |typed: &'static str, expected| {
        input.send(typed.into()).await.unwrap();
        shown(&mut output, expected).await;
    };
    check("PS1='$?> '; echo $TERM $(stty size </dev/tty)\r", "xterm-256color 24 80").await;
    check("sh -c 'echo $((6*7)); exec cat'\r", "42").await;
    check("\x1a", "148> ").await;
    check("kill -9 %1; sh -c 'echo $((6*8)); exec cat'\r", "48").await;
    check("\x03", "130> ").await;
    check("sh -c 'trap \"stty size\" WINCH; echo $((6*9)); while :; do sleep 0.01; done'\r", "54").await;
    control.send(Control::Resize(TerminalSize { rows: 50, columns: 132 })).await.unwrap();
    check("", "50 132").await;
    control.send(Control::Signal(9)).await.unwrap();
    check("", "137> ").await;
    input.close();
    assert_eq!(finish(output).await.2, ExecOutput::Exited(137));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_terminal_ends_its_input_mid_line_and_loses_no_output() {
    let rig = Rig::new().await;
    let Process { mut input, output, .. } = on_terminal(&rig, &["sh", "-c", "wc -c; seq 50000 >&2"]).await;
    input.send("abc".into()).await.unwrap();
    input.close();
    let numbers: String = (1..=50000).map(|number| format!("{number}\r\n")).collect();
    assert!(finish(output).await == (format!("abc3\r\n{numbers}").into(), vec![], ExecOutput::Exited(0)));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_limits_count_a_program() {
    let bare = Bare::new().await;
    for (greedy, limit) in
        [("exec tail /dev/zero", "memory limit"), ("cat /dev/zero >big; sleep 1000", "host's disk is nearly full")]
    {
        let ExecOutput::Failed(failure) = finish(script(&bare.link, greedy).await.output).await.2 else { panic!() };
        assert_says(failure, limit);
    }
}
