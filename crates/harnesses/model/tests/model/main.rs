//! The crate's public surface, against a scripted model on loopback.

mod chat_streams;
mod choices;
mod connections;
mod errors;
mod finishes;
mod llama_cpp;
mod messages_streams;
mod relayed;
mod requests;
mod rig;
