//! The crate's public surface, against a scripted model on loopback.

mod caching;
mod chat_streams;
mod choices;
mod connections;
mod errors;
mod finishes;
mod llama_cpp;
mod messages_streams;
mod pictures;
mod prices;
mod refusals;
mod relayed;
mod requests;
mod responses;
mod rig;
mod switches;
mod table;
