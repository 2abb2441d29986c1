//! A model's answer gives the same reply and the same cost wherever it is cut, and only calls that can be answered.

#![no_main]

use std::collections::HashSet;

use towline_model::fuzzing::{costs, decode};
use towline_model::{Event, Format, Part};

/// Leaves out the ids of calls, since those that are missing are made up.
fn checked(mut events: Vec<Event>) -> Vec<Event> {
    let mut ids = HashSet::new();
    for event in &mut events {
        match event {
            Event::Text(text) | Event::Reasoning(text) | Event::Refusal(text) => assert!(!text.is_empty()),
            Event::ToolCallBegun => {}
            Event::Done(reply) => {
                for part in &mut reply.parts {
                    if let Part::ToolCall(call) = part {
                        assert!(!call.id.is_empty() && !call.name.is_empty(), "{call:?}");
                        assert!(ids.insert(std::mem::take(&mut call.id)), "two calls have one id");
                    }
                }
            }
        }
    }
    events
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = bytes.len().max(1);
    let cut = 1 + bytes.len() % 13;
    for format in [Format::Messages, Format::ChatCompletions, Format::Responses] {
        assert_eq!(checked(decode(format, bytes.chunks(whole))), checked(decode(format, bytes.chunks(cut))));
    }
    assert_eq!(costs(bytes.chunks(whole)), costs(bytes.chunks(cut)));
});
