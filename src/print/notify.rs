//! Desktop notifications by way of the terminal, which also reach a user over SSH.

use std::env;
use std::io::{self, Write};
use std::process::{Command, Stdio};

use super::{is_screen, text};

/// A longer title or body ends in an ellipsis.
const FIELD_CHARS_MAX: usize = 160;
const BELL: &str = "\x07";

/// The escape codes for a notification. No terminal reads them all, and some give OSC 9 another meaning.
#[derive(Debug, Clone, Copy)]
enum Protocol {
    Osc9,
    Osc99,
    Osc777,
}

const TERMINALS: [(&str, Protocol); 5] = [
    ("kitty", Protocol::Osc99),
    ("iterm", Protocol::Osc9),
    ("ghostty", Protocol::Osc777),
    ("wezterm", Protocol::Osc777),
    ("foot", Protocol::Osc777),
];

/// Rings the bell where the terminal is not known to show notifications, and does nothing with no terminal. Both texts
/// may come from an agent.
pub fn notify(title: &str, body: &str) {
    let mut terminal: Box<dyn Write> = match (is_screen(io::stderr()), is_screen(io::stdout())) {
        (true, _) => Box::new(io::stderr()),
        (_, true) => Box::new(io::stdout()),
        _ => return,
    };
    let variable = |name| env::var(name).unwrap_or_default();
    let in_tmux = !variable("TMUX").is_empty();
    let names =
        if in_tmux { terminal_around_tmux() } else { ["TERM", "TERM_PROGRAM", "LC_TERMINAL"].map(variable).join(" ") };
    // A terminal that has hung up has nobody to tell.
    let _ = terminal.write_all(sequence(&names, in_tmux, title, body).as_bytes()).and_then(|()| terminal.flush());
}

/// Inside tmux the variables name tmux itself, or a terminal that was attached long ago.
fn terminal_around_tmux() -> String {
    let mut tmux = Command::new("tmux");
    tmux.args(["display-message", "-p", "#{client_termtype} #{client_termname}"]).stdin(Stdio::null());
    tmux.output().map(|output| String::from_utf8_lossy(&output.stdout).into()).unwrap_or_default()
}

fn sequence(terminal_names: &str, in_tmux: bool, title: &str, body: &str) -> String {
    let names = terminal_names.to_lowercase();
    let Some((_, protocol)) = TERMINALS.iter().find(|(name, _)| names.contains(name)) else { return BELL.into() };
    let title = field(title);
    let body = field(body);
    let code = match protocol {
        Protocol::Osc9 if title.starts_with(char::is_alphabetic) => format!("\x1b]9;{title}: {body}\x1b\\"),
        // A number at the start would select one of ConEmu's commands.
        Protocol::Osc9 => format!("\x1b]9;Towline: {title}: {body}\x1b\\"),
        Protocol::Osc777 => format!("\x1b]777;notify;{title};{body}\x1b\\"),
        Protocol::Osc99 => {
            // The id joins the two parts. One that was used before would replace that notification.
            let id = uuid::Uuid::new_v4();
            format!("\x1b]99;i={id}:d=0;{title}\x1b\\\x1b]99;i={id}:d=1:p=body;{body}\x1b\\")
        }
    };
    // tmux drops this unless `allow-passthrough` is on. The bell marks the window either way.
    if in_tmux { format!("\x1bPtmux;{}\x1b\\{BELL}", code.replace('\x1b', "\x1b\x1b")) } else { code }
}

/// A `;` would end the field. Further on, a desktop may read `<` as markup, and `notify-send` a first `-` as a flag.
fn field(raw: &str) -> String {
    let line = text::safe(&text::one_line(raw)).replace(';', ",").replace('<', "‹").replace('>', "›");
    let line = line.strip_prefix('-').map_or_else(|| line.clone(), |rest| format!("–{rest}"));
    match line.char_indices().nth(FIELD_CHARS_MAX) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_terminal_gets_the_code_that_it_reads() {
        let sent = |names| sequence(names, false, "Done", "Fix it");
        assert_eq!(sent("xterm-256color iTerm.app"), "\x1b]9;Done: Fix it\x1b\\");
        assert_eq!(sent("xterm-ghostty"), "\x1b]777;notify;Done;Fix it\x1b\\");
        assert!(sent("xterm-kitty").ends_with(":d=1:p=body;Fix it\x1b\\"));
        assert_eq!(sent("xterm"), BELL);
        assert_eq!(sequence("foot", true, "a", "b"), "\x1bPtmux;\x1b\x1b]777;notify;a;b\x1b\x1b\\\x1b\\\x07");
    }

    #[test]
    fn an_agents_text_stays_text() {
        let sent = sequence("iTerm2", false, "4;1", "-a\x07\x1b\\\n\u{9c}<b>");
        assert_eq!(sent, "\x1b]9;Towline: 4,1: –a␇␛\\ \\u{9c}‹b›\x1b\\");
        assert_eq!(field(&"é".repeat(999)).chars().count(), FIELD_CHARS_MAX + 1);
    }
}
