//! The crate's public surface, against a scripted model on loopback.

mod chat_streams;
mod choices;
mod connections;
mod errors;
mod llama_cpp;
mod messages_streams;
mod requests;
mod rig;
