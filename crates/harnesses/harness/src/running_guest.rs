//! A guest that has been started in a sandbox: a program of the user's, or an ACP agent.

use std::sync::Arc;

use crate::Harness;
use crate::acp::Acp;
use crate::program::Program;

pub(crate) enum Guest {
    Program(Arc<Program>),
    Acp(Arc<Acp>),
}

impl Guest {
    pub fn harness(&self) -> Arc<dyn Harness> {
        match self {
            Self::Program(program) => program.clone(),
            Self::Acp(acp) => acp.clone(),
        }
    }
}
