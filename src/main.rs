//! The command line, and the wiring.

mod acp;
mod arguments;
mod cli;
mod command;
mod doctor;
mod draft;
mod link;
mod lookup;
mod place;
mod print;
mod repository;
mod runtime;
mod serve;
mod signals;
mod target;
mod typed;
mod view;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    towline_embedded::enter_if_launcher();
    towline_engine::enter_if_proxy();
    match cli::Cli::parse_from(arguments::take()).run() {
        Ok(code) => code,
        Err(error) if error.is::<print::Closed>() => ExitCode::SUCCESS,
        Err(error) => {
            print::error(&error);
            if error.is::<target::Misuse>() { ExitCode::from(2) } else { ExitCode::FAILURE }
        }
    }
}
