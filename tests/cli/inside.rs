//! `exec`, `shell` and `forward`.

use std::net::Ipv4Addr;

use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use towline_testkit::Sleeper;

use crate::pty::Pty;
use crate::world::{Running, World};

/// Sends each connection its own bytes back, and `bye` after their end. With a second argument, it greets first.
const ECHO_SERVER: &str = r#"
#include <arpa/inet.h>
#include <stdlib.h>
#include <unistd.h>
int main(int count, char **words) {
    struct sockaddr_in address = {AF_INET, htons(atoi(words[1])), {htonl(INADDR_LOOPBACK)}};
    int server = socket(AF_INET, SOCK_STREAM, 0), peer, length;
    static char bytes[65536];
    if (bind(server, (void *)&address, sizeof address) || listen(server, 64)) return 1;
    write(1, "listening\n", 10);
    while ((peer = accept(server, 0, 0)) >= 0 && fork()) close(peer);
    if (count > 2) write(peer, "hi", 2);
    while ((length = read(peer, bytes, sizeof bytes)) > 0) write(peer, bytes, length);
    return write(peer, "bye", 3) != 3;
}"#;

#[tokio::test]
async fn exec_passes_on_the_streams_and_the_exit_status() {
    let world = World::new().await;
    let id = world.agent_after("echo made > b.txt").await;
    let script = r#"cat b.txt -; printf '%s\033' "$1" "$A" >&2; exit 7"#;
    let ran = world.pipe("é\r\n\0", &["exec", &id, "-e", "A=1", "--", "sh", "-c", script, "sh", "a $B"]).await.exits(7);
    assert_eq!((&*ran.out, &*ran.err), ("made\né\r\n\0", "a $B\x1b1\x1b"));

    assert_eq!(world.pipe(vec![0; 9_000_000], &["exec", &id, "wc", "-c"]).await.ok().out.trim(), "9000000");
    assert_eq!(world.run(&["exec", &id, "seq", "2000000"]).await.ok().out.lines().count(), 2_000_000);
    world.run(&["exec", &id, "no-such-program"]).await.exits(127).notes(&["not found"]);
    world.run(&["exec", "0000000000", "true"]).await.exits(125).notes(&["no agent"]);
    assert_eq!(world.pipe("pwd; exit 3", &["shell", &id]).await.exits(3).out, "/workspace\n");

    let (screen, _) = Pty::spawn(world.command(&["exec", &id, "printf", r"a\033[2Jb"])).exits(0).await;
    assert!(screen.contains("a␛[2Jb"), "{screen}");
}

#[tokio::test]
async fn the_first_signal_goes_to_the_program_and_the_second_hangs_up() {
    let world = World::new().await;
    let sleeper = Sleeper::unique();
    let id = world.agent_after("true").await;
    let script = format!("trap 'echo caught' INT; {} & while :; do wait; done", sleeper.command());
    let mut exec = world.spawn(&["exec", &id, "--", "sh", "-c", &script]);
    sleeper.started().await;
    exec.signal(Signal::INT);
    exec.until("caught").await;
    exec.signal(Signal::INT);
    exec.end().await.exits(130);
    sleeper.ended().await;
}

#[tokio::test]
async fn shell_is_a_terminal_that_follows_resizes_and_takes_ctrl_c() {
    let world = World::new().await;
    let sleeper = Sleeper::unique();
    let id = world.agent_after("true").await;
    let mut pty = Pty::spawn(world.command(&["shell", &id]));
    pty.press("stty size\r");
    pty.shows(&["50 70"]).await;
    pty.press(&format!("{}\r", sleeper.command()));
    sleeper.started().await;
    pty.press("\x03");
    sleeper.ended().await;
    pty.press("echo status $?; sh -c 'trap \"stty size; exit\" WINCH; echo arm\"\"ed; sleep 600 & wait'\r");
    pty.shows(&["status 130", "armed"]).await;
    pty.resize(33, 61);
    pty.shows(&["33 61"]).await;
    pty.press("exit 4\r");
    pty.exits(4).await;

    let script = r"printf '\033[?25l\033[?2004hhidden'; sleep 600";
    let mut pty = Pty::spawn(world.command(&["shell", &id, "--", "sh", "-c", script]));
    pty.shows(&["hidden"]).await;
    world.run(&["rm", &id]).await.ok();
    assert!(pty.exits(125).await.0.contains("error: "));
}

#[tokio::test]
async fn forward_carries_connections_side_by_side_once_the_port_listens() {
    let world = World::new().await;
    world.write("echo.c", ECHO_SERVER);
    let id = world.agent_after("cc -w -o echo echo.c").await;
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    world.run(&["forward", &id, &format!("{port}:{port}")]).await.exits(1).notes(&["cannot listen"]);
    let mut forward = world.spawn(&["forward", &id, &port]);
    let address = forward.until("http://127.0.0.1:").await.trim().replace("http://", "");
    assert_eq!(TcpStream::connect(&address).await.unwrap().read(&mut [0]).await.unwrap(), 0);

    let mut server = world.spawn(&["exec", &id, "./echo", &port]);
    server.until("listening").await;
    let _idle = TcpStream::connect(&address).await.unwrap();
    let echo = async |seed: u32| {
        let sent: Vec<u8> = (seed..3_000_000).map(|index| (index % 251) as u8).collect();
        let (mut from, mut to) = TcpStream::connect(&address).await.unwrap().into_split();
        let mut heard = Vec::new();
        let send = async { to.write_all(&sent).await.and(to.shutdown().await) };
        tokio::try_join!(send, from.read_to_end(&mut heard)).unwrap();
        assert!(heard == [&sent[..], b"bye"].concat());
    };
    futures_util::future::join_all((0..4).map(echo)).await;
    forward.signal(Signal::INT);
    forward.end().await.exits(130).notes(&["not free", "A connection failed", &port]);
}

/// Forwards to a server that greets first and then echoes. The last value is its address here.
async fn forward_to_greeter(world: &World) -> ([Running; 2], String) {
    world.write("echo.c", ECHO_SERVER);
    let id = world.agent_after("cc -w -o echo echo.c").await;
    let mut server = world.spawn(&["exec", &id, "./echo", "3000", "greet"]);
    server.until("listening").await;
    let mut forward = world.spawn(&["forward", &id, "0:3000", "--allow-host", "Shop.test"]);
    let address = forward.until("http://127.0.0.1:").await.trim().replace("http://", "");
    ([server, forward], address)
}

#[tokio::test]
async fn forward_refuses_a_foreign_host_and_passes_all_else() {
    let world = World::new().await;
    let (_running, address) = forward_to_greeter(&world).await;
    let greeted = async || {
        let mut socket = TcpStream::connect(&address).await.unwrap();
        assert_eq!(socket.read_u16().await.unwrap().to_be_bytes(), *b"hi");
        socket
    };
    let upgrade = |host: &str| format!("GET /ws HTTP/1.1\r\nHost: {host}\r\nUpgrade: websocket\r\n\r\n");
    for opening in [upgrade(&address), upgrade("shop.test:80"), "PING".into()] {
        let mut socket = greeted().await;
        for sent in [opening.as_bytes(), b"\x81\x01x"] {
            socket.write_all(sent).await.unwrap();
            let mut heard = vec![0; sent.len()];
            socket.read_exact(&mut heard).await.unwrap();
            assert_eq!(heard, sent);
        }
    }
    let mut socket = greeted().await;
    socket.write_all(upgrade("evil.example").as_bytes()).await.unwrap();
    let mut heard = String::new();
    socket.read_to_string(&mut heard).await.unwrap();
    assert!(heard.starts_with("HTTP/1.1 403") && heard.contains("--allow-host") && !heard.contains("/ws"), "{heard}");
}

#[tokio::test]
#[ignore = "needs root, to connect as another user"]
async fn forward_serves_no_other_user() {
    let world = World::new().await;
    let ([_server, forward], address) = forward_to_greeter(&world).await;
    let script = format!("head -c 2 < /dev/tcp/{}", address.replace(':', "/"));
    let heard_by = async |uid| {
        let mut bash = tokio::process::Command::new("bash");
        bash.args(["-c", &script]).current_dir("/").uid(uid).output().await.unwrap().stdout
    };
    assert_eq!(heard_by(65534).await, b"");
    assert_eq!(heard_by(0).await, b"hi");
    forward.signal(Signal::INT);
    forward.end().await.exits(130).notes(&["another user", "65534"]);
}
