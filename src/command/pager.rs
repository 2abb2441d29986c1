//! Shows long text through the user's pager, as git does.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, anyhow};
use towline_checkout::Checkout;

use crate::print::{self, Closed};

/// What git sets unless the user has: quit if one screen holds it, pass colours on, and leave the screen as it is.
const DEFAULTS: [(&str, &str); 2] = [("LESS", "FRX"), ("LV", "-c")];

/// Dropping it waits for the user to leave the pager, which has the terminal until then.
pub struct Pager(Option<Child>);

impl Pager {
    /// With no terminal, no pager, or one that is not installed, the text goes to stdout.
    pub fn start(is_wanted: bool) -> Result<Self> {
        let pager = (is_wanted && io::stdout().is_terminal()).then(|| Checkout::pager(Path::new("."))).flatten();
        let Some(pager) = pager else { return Ok(Self(None)) };
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{pager}\ntest $? != 127 || cat")]).stdin(Stdio::piped());
        shell.envs(DEFAULTS.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()));
        Ok(Self(Some(shell.spawn().context("cannot start the pager: pass --no-pager")?)))
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        match self.0.as_mut().and_then(|pager| pager.stdin.as_mut()) {
            Some(input) => input.write_all(bytes).map_err(|_| anyhow!(Closed)),
            None => print::bytes(bytes),
        }
    }
}

impl Drop for Pager {
    fn drop(&mut self) {
        self.0.as_mut().map(Child::wait);
    }
}
