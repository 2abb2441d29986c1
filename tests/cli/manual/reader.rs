//! Does what a page says, on a terminal, in a home of its own that has the project of `shop.sh`.

use std::path::Path;
use std::sync::{Arc, Mutex};

use tokio::process::Command as Process;
use towline_testkit::{Gate, GitHub, Heard, Reply};

use super::ROOT;
use super::output::Ids;
use super::page::{self, Command, Item};
use crate::pty::Pty;
use crate::world::World;

const ROWS: u16 = 150;
const COLUMNS: u16 = 110;
/// The address that pages give a local model. Here it leads to the scripted one.
const LOCAL_MODEL: &str = "http://127.0.0.1:11434";

struct Reader {
    world: World,
    github: GitHub,
    ids: Ids,
    replies: Arc<Mutex<Vec<Scripted>>>,
    last_hang: Option<Gate>,
    faults: Vec<String>,
}

struct Scripted {
    line: usize,
    parts: Vec<String>,
    gate: Gate,
}

/// What directives have said about the next block.
#[derive(Default)]
struct Next {
    typed: Option<(String, String)>,
    status: Option<String>,
    file: Option<String>,
    is_not_run: bool,
}

/// Returns the page's faults, each of which begins with its line's number.
pub async fn follow(page: &str) -> Vec<String> {
    let mut reader = Reader::new().await;
    let mut next = Next::default();
    for (line, item) in page::items(page) {
        match item {
            Item::Directive(words) => reader.obey(line, &words, &mut next).await,
            Item::Block { language, text } => reader.block(line, &language, &text, std::mem::take(&mut next)).await,
        }
    }
    let replies = reader.replies.lock().unwrap();
    let unused = replies.iter().map(|reply| format!("{}: the model was never asked for this", reply.line));
    reader.faults.iter().cloned().chain(unused).collect()
}

impl Reader {
    async fn new() -> Self {
        let (mut world, github) = tokio::join!(World::new(), GitHub::start());
        let programs = Path::new(env!("CARGO_BIN_EXE_towline")).parent().unwrap().display();
        let path = format!("{programs}:{ROOT}/tests/agents/node_modules/.bin:{}", std::env::var("PATH").unwrap());
        let data = world.outside("home/.local/share/towline").display().to_string();
        let variables = [("PATH", path.as_str()), ("TOWLINE_DATA", &data), ("GIT_PAGER", "cat"), ("LANG", "C.UTF-8")];
        world.variables = [github.env(), variables.map(|(name, value)| (name.into(), value.into())).into()].concat();
        world.sh(&format!(". '{ROOT}/tests/cli/manual/shop.sh'; echo \"cd '$PWD'\" > ~/../shell"));

        let replies = Arc::<Mutex<Vec<Scripted>>>::default();
        let script = replies.clone();
        world.model.otherwise(move |heard| answer(&mut script.lock().unwrap(), heard));
        Self { world, github, ids: Ids::default(), replies, last_hang: None, faults: Vec::new() }
    }

    async fn obey(&mut self, line: usize, words: &[String], next: &mut Next) {
        match (words[0].as_str(), &words[1..]) {
            ("reply", parts) => {
                let gate = Gate::new();
                if parts.iter().any(|part| part == "hang") {
                    self.last_hang = Some(gate.clone());
                }
                self.replies.lock().unwrap().push(Scripted { line, parts: parts.into(), gate });
            }
            ("hung", []) => self.last_hang.take().expect("a reply that hangs").reached().await,
            ("setup", [text]) => self.run(&Command { line, text: text.clone(), output: None }, Next::default()).await,
            ("type", [text, screen]) => next.typed = Some((text.clone(), screen.clone())),
            ("exits", [status]) => next.status = Some(status.clone()),
            ("file", [path]) => next.file = Some(path.clone()),
            ("not-run", [_reason]) => next.is_not_run = true,
            _ => self.faults.push(format!("{line}: {words:?} is no directive")),
        }
    }

    async fn block(&mut self, line: usize, language: &str, text: &str, next: Next) {
        let commands = page::commands(line, language, text);
        if next.is_not_run {
            commands.iter().for_each(|command| self.parse(command));
        } else if let Some(path) = &next.file {
            let text = format!("mkdir -p $(dirname {path}); cat > {path} <<'END'\n{text}END");
            self.run(&Command { line, text, output: None }, Next::default()).await;
        } else if let Some((last, others)) = commands.split_last() {
            for command in others {
                self.run(command, Next::default()).await;
            }
            self.run(last, next).await;
        } else {
            self.faults.push(format!("{line}: this block needs `file` or `not-run`"));
        }
    }

    /// With a data folder that cannot exist, a command does nothing. Only one that does not parse exits with 2.
    fn parse(&mut self, command: &Command) {
        for part in command.text.split([';', '|', '&']).filter(|part| part.trim().starts_with("towline ")) {
            let words = shlex::split(part).unwrap_or_else(|| panic!("line {} has an open quote", command.line));
            assert!(!part.contains("--url") && !part.contains("--data"), "`{part}` would reach a server");
            let mut towline = self.world.program(env!("CARGO_BIN_EXE_towline"));
            let ran = towline.args(&words[1..]).env("TOWLINE_DATA", "/dev/null/none").output().unwrap();
            if ran.status.code() == Some(2) {
                self.faults.push(format!("{}: {}", command.line, String::from_utf8_lossy(&ran.stderr)));
            }
        }
    }

    /// Each command has a shell of its own, and a file carries the folder and the variables on to the next.
    async fn run(&mut self, command: &Command, next: Next) {
        let text = self.ids.resolve(&command.text).replace(LOCAL_MODEL, &self.world.model.url());
        let script = format!(
            "set -a; . ~/../shell\n{text}\nstatus=$?; {{ export -p; echo \"cd '$PWD'\"; }} > ~/../shell; echo status $status"
        );
        let mut shell = Process::from(self.world.program("sh"));
        shell.args(["-c", &script]).env_remove("TOWLINE_MODEL").kill_on_drop(true);
        let mut terminal = Pty::with_size(shell, ROWS, COLUMNS);
        if let Some((typed, screen)) = next.typed {
            if let Some(gate) = self.last_hang.take() {
                gate.reached().await;
            }
            terminal.shows(&[&screen]).await;
            terminal.press(&format!("{typed}\r"));
        }
        let printed = self.as_in_pages(&terminal.exits(0).await.0);
        let shown =
            format!("{}status {}", command.output.as_deref().unwrap_or("…\n"), next.status.unwrap_or("0".into()));
        if !self.ids.matches(&shown, &printed) {
            self.faults.push(format!("{}: `{}` printed\n{printed}", command.line, command.text));
        }
    }

    fn as_in_pages(&self, printed: &str) -> String {
        printed
            .replace(self.world.outside("home").to_str().unwrap(), "/home/you")
            .replace(self.world.outside("tmp").to_str().unwrap(), "/tmp")
            .replace(&format!("http://{}", self.github.address()), "https://github.com")
            .replace(&self.world.model.url(), LOCAL_MODEL)
    }
}

/// Takes the first of the replies that may answer this request.
fn answer(replies: &mut Vec<Scripted>, heard: &Heard) -> Reply {
    if !heard.has_tools() {
        // Other makers' agents ask for a title, at no set time.
        return Reply::new().text("ok");
    }
    let request = heard.body.to_string();
    let fits = |reply: &Scripted| reply.parts.windows(2).all(|pair| pair[0] != "if" || request.contains(&pair[1]));
    let Some(position) = replies.iter().position(fits) else {
        return Reply::status(400).body("the page has no reply for this request");
    };
    let Scripted { line, parts, gate } = replies.remove(position);
    let mut parts = parts.iter().map(String::as_str);
    let mut reply = Reply::new();
    while let Some(part) = parts.next() {
        let mut value = || parts.next().unwrap_or_else(|| panic!("line {line} ends too soon"));
        reply = match part {
            "say" => reply.text(value()),
            // Each agent has its own name for the tool, so this comes first in a reply.
            "run" => heard.command(value()),
            "tool" => reply.tool(value(), value().into()),
            "hang" => reply.pause(&gate),
            "if" => {
                value();
                reply
            }
            _ => panic!("line {line}: {part:?} is no part of a reply"),
        };
    }
    reply.usage(4000, 100)
}
