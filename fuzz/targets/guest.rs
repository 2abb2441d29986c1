//! What a guest sends, as a program's events and as lines of ACP updates: no result is recorded without its call.

#![no_main]

use std::collections::HashSet;

use towline_harness::{GuestEvent, Record, chunks_of_updates, transcribe};
use towline_init::EventParser;
use towline_model::Part;
use towline_wire::Chunk;

fn events(bytes: &[u8], piece_bytes: usize) -> Vec<Vec<u8>> {
    let mut parser = EventParser::default();
    let mut events = Vec::new();
    for mut piece in bytes.chunks(piece_bytes) {
        events.extend(std::iter::from_fn(|| parser.next(&mut piece).unwrap()));
    }
    events
}

fn check(chunks: Vec<Chunk>) {
    let mut open = HashSet::new();
    for record in transcribe(chunks) {
        match record {
            Record::Guest(GuestEvent::Output(parts)) => {
                for part in parts {
                    assert!(!matches!(part, Part::ToolCall(call) if !open.insert(call.id.clone())), "opened twice");
                }
            }
            Record::Guest(GuestEvent::Result { id, .. }) => assert!(open.remove(&id), "{id} has no call"),
            _ => {}
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = events(bytes, bytes.len().max(1));
    assert_eq!(whole, events(bytes, 1 + bytes.len() % 13));
    check(whole.iter().filter_map(|event| Chunk::decode(event).ok()).collect());
    check(chunks_of_updates(bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())));
});
