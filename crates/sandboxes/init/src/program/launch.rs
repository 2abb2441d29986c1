//! Starts the agent program, and ties the sandbox's life to it.

use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::net::TcpStream;
use towline_wire::Failure;

use super::client::{self, Error};
use super::{EXIT_NOTICE_MAX, Registered, failure};
use crate::call::Call;
use crate::process::{Child, Role, kill_family};
use crate::{Sandbox, exit, lock};
use towline_link::Result;
use towline_link::protocol::End;

const PORT_DEFAULT: u16 = 8080;
/// How long the program has to listen and to answer `/register`.
const START_TIME_MAX: Duration = Duration::from_secs(60);
/// The pause between attempts to connect.
const CONNECT_PAUSE: Duration = Duration::from_millis(10);
/// How much of the program's last output a failure to start quotes.
const TAIL_BYTES_MAX: usize = 4 << 10;
/// Lets what the program sent just before it exited reach the server.
const EXIT_DELAY: Duration = Duration::from_millis(100);

pub async fn register(sandbox: &Sandbox, call: &mut Call, command: &[String], agent: &RawValue) -> Result<()> {
    let _alone = sandbox.program.registering.lock().await;
    if sandbox.program.pid().is_some() {
        return Err(failure("is registered already").into());
    }
    let port = match sandbox.processes.variable("PORT") {
        None | Some("") => PORT_DEFAULT,
        Some(text) => text.parse().map_err(|_| failure(format!("cannot listen on PORT={text}: give a port number")))?,
    };
    let (name, arguments) = command.split_first().ok_or_else(|| failure("has no command: give one in `command`"))?;
    let mut command = Command::new(name);
    command.args(arguments).stdin(Stdio::null());
    if let Some(folder) = sandbox.program_folder.as_ref().filter(|folder| folder.is_dir()) {
        command.current_dir(folder);
    }

    let spawned = sandbox.spawn(command, Role::Program);
    let mut child = spawned.map_err(|error| failure(format!("{name:?} cannot be started: {error}")))?;

    let introduced = call.output.unless_cancelled(introduce(&mut child, port, agent)).await;
    let Child { pid, exit: mut program_exit, output } = child;
    output.discard_rest();
    if let Err(error) = introduced.and_then(|introduced| Ok(introduced?)) {
        kill_family(pid).await;
        return Err(error);
    }
    *lock(&sandbox.program.registered) = Some(Registered { pid, port, exit: program_exit.clone() });
    tokio::spawn(async move {
        program_exit.wait().await;
        tokio::time::sleep(EXIT_DELAY).await;
        exit(0)
    });
    call.reply(&())
}

async fn introduce(child: &mut Child, port: u16, agent: &RawValue) -> std::result::Result<(), Failure> {
    let mut tail = Vec::new();
    let mut keep = |bytes: &[u8]| {
        tail.extend_from_slice(bytes);
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES_MAX));
    };
    let mut listened = false;
    let attempt = async {
        while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.is_err() {
            tokio::time::sleep(CONNECT_PAUSE).await;
        }
        listened = true;
        client::send(port, "/register", Some(format!(r#"{{"agent":{agent}}}"#).into()), None).await
    };
    let read_output = async {
        while child.output.open {
            child.output.read(&mut keep).await;
        }
        std::future::pending().await
    };
    let ended = |end| match end {
        End::Exited(status) => format!("exited with status {status} before it was registered"),
        End::Signalled(signal) => format!("was ended by signal {signal} before it was registered"),
        _ => "ended before it was registered".into(),
    };
    let attempted = tokio::select! {
        biased;
        attempted = tokio::time::timeout(START_TIME_MAX, attempt) => Ok(attempted),
        end = child.exit.wait() => Err(end),
        never = read_output => never,
    };
    let seconds = START_TIME_MAX.as_secs();
    let cause = match attempted {
        Ok(Ok(Ok(_))) => return Ok(()),
        Ok(Ok(Err(Error::Refused(refusal)))) => return Err(refusal),
        Ok(Ok(Err(Error::Broken(cause)))) => {
            let end = tokio::time::timeout(EXIT_NOTICE_MAX, child.exit.wait()).await;
            end.map_or_else(|_| format!("broke off /register: {cause}"), ended)
        }
        Ok(Err(_)) if listened => format!("did not answer /register within {seconds} s"),
        Ok(Err(_)) => format!("did not listen on 127.0.0.1:{port} within {seconds} s; set PORT if it uses another"),
        Err(end) => ended(end),
    };
    child.output.read_waiting(keep);
    Err(match String::from_utf8_lossy(&tail).trim() {
        "" => failure(format!("{cause}. It printed nothing.")),
        output => failure(format!("{cause}. Its last output:\n{output}")),
    })
}
