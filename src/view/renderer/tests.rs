use serde_json::{Value, json};
use towline_client::wire::api::Delta;

use super::*;
use crate::print::Palette;
use crate::view::buffer::Piece;

fn id(number: u8) -> String {
    format!("{number:032x}")
}

fn row(number: u8, role: &str, metadata: Value, parts: Value) -> Event {
    let row = json!({"id": id(number), "role": role, "metadata": metadata, "parts": parts});
    Event::Row(serde_json::from_value(row).unwrap())
}

fn user(number: u8, metadata: Value, text: &str) -> Event {
    row(number, "user", metadata, json!([{"type": "text", "text": text}]))
}

fn assistant(number: u8, position: u64, parts: &[Value]) -> Event {
    row(number, "assistant", json!({"position": position}), json!(parts))
}

fn text(text: &str, state: &str) -> Value {
    json!({"type": "text", "text": text, "state": state})
}

fn bash(command: &str, exit_code: Option<i32>) -> Value {
    let state = if exit_code.is_some() { "output-available" } else { "input-available" };
    let output = exit_code.map(|code| json!({"exitCode": code, "text": ""}));
    json!({"type": "tool-bash", "toolCallId": command, "state": state, "input": {"command": command}, "output": output})
}

fn status(status: &str, failure: Option<&str>) -> Event {
    let usage = json!({"promptTokens": 0, "completionTokens": 0, "totalTokens": 0});
    let failure = failure.map(|message| json!({"reason": "model", "message": message}));
    let agent = json!({
        "id": id(0), "title": "", "status": status, "failure": failure,
        "retired": false, "usage": usage, "createdAt": 0,
    });
    Event::Status(serde_json::from_value(agent).unwrap())
}

#[track_caller]
fn check(events: impl IntoIterator<Item = Event>, expected: &str) {
    let mut renderer = Renderer::default();
    let mut transcript = Transcript::default();
    events.into_iter().for_each(|event| renderer.apply(&mut transcript, event));
    assert_eq!(output(renderer), expected);
}

fn output(mut renderer: Renderer) -> String {
    let printed = renderer.buffer.take().into_iter().map(|piece| match piece {
        Piece::Line(line) => line.painted(Palette::None) + "\n",
        Piece::Prose(_, text) => text,
        Piece::NewText(_) | Piece::Flush => String::new(),
    });
    printed.collect()
}

#[test]
fn text_is_told_once_whether_it_comes_by_delta_or_by_row() {
    let delta = Event::Delta(Delta { row_id: id(1).parse().unwrap(), part: 0, offset: 3, text: " two".into() });
    let events = [
        status("running", None),
        assistant(1, 1, &[text("one", "streaming")]),
        delta,
        assistant(1, 1, &[text("one t", "streaming")]),
        assistant(1, 1, &[text("one two three", "done")]),
        status("completed", None),
    ];
    check(events, "one two three\n");
}

#[test]
fn messages_wait_for_their_place() {
    let events = [
        assistant(1, 1, &[bash("make", None), bash("test", None)]),
        status("running", None),
        user(2, json!({"position": 3}), "second"),
        user(3, json!({"position": 2}), "first"),
        assistant(1, 1, &[bash("make", Some(0)), bash("test", Some(1))]),
    ];
    check(events, "$ make\n  ✓ done\n\n$ test\n  ✗ exit 1\n\n› first\n\n› second\n");
}

#[test]
fn a_call_that_has_not_started_is_not_shown() {
    check([assistant(1, 1, &[bash("make", None), bash("test", None)]), status("running", None)], "$ make\n");
}

#[test]
fn a_discarded_attempt_is_marked_and_the_next_is_told_whole() {
    let retry = json!({"type": "data-notice", "data": {"kind": "retry", "message": "overloaded"}});
    let events = [
        status("running", None),
        assistant(1, 1, &[text("I will", "streaming")]),
        assistant(1, 1, &[retry, text("I will do it", "streaming")]),
    ];
    check(events, "I will\n(That answer was cut off, and does not count.)\n\n↻ overloaded\n\nI will do it");
}

#[test]
fn a_failure_before_any_turn_is_told_once_with_what_it_missed() {
    let failed = || status("failed", Some("no key"));
    check([user(1, json!({"fate": "missed"}), "task"), failed(), failed()], "✗ Failed: no key\nNot delivered: task\n");
}

#[test]
fn a_failed_set_up_quotes_only_output_that_is_not_above() {
    let output = || assistant(1, 1, &[json!({"type": "data-notice", "data": {"kind": "setup", "message": "a\nb\n"}})]);
    let failed = |message| [output(), status("failed", Some(message))];
    check(failed("exited\n…b"), "  a\n  b\n\n✗ Failed: exited\n");
    check(failed("exited\nc"), "  a\n  b\n\n✗ Failed: exited\n  c\n");
}

#[test]
fn a_rewind_is_marked_and_rows_that_come_back_are_printed_again() {
    let rewound = |number, text| user(number, json!({"fate": "rewound"}), text);
    let at = |number, position: u64, text| user(number, json!({"position": position}), text);
    let idle = || status("completed", None);
    let events = [
        vec![at(1, 1, "one"), at(2, 2, "two"), idle()],
        vec![rewound(2, "two"), idle(), at(3, 2, "three"), at(4, 3, "four"), idle()],
        vec![at(2, 2, "two"), rewound(3, "three"), rewound(4, "four"), idle()],
    ];
    let expected =
        "› one\n\n› two\n\n↶ Rewound to before: two\n\n› three\n\n› four\n\n↶ Rewound to before: three\n\n› two\n";
    check(events.concat(), expected);
}

#[test]
fn a_rewind_into_a_row_keeps_its_earlier_steps() {
    let steps = [bash("make", Some(0)), bash("test", Some(0))];
    let whole = || [assistant(1, 1, &steps), status("completed", None)];
    let events = [whole(), [assistant(1, 1, &steps[..1]), status("completed", None)], whole()];
    let expected = "$ make\n  ✓ done\n\n$ test\n  ✓ done\n\n↶ Rewound to before: $ test\n\n$ test\n  ✓ done\n";
    check(events.concat(), expected);
}

#[test]
fn a_steps_number_goes_under_its_last_call_and_never_into_prose() {
    let step = |number: u64, parts: u64| {
        let checkpoint = json!({
            "number": number, "label": "", "changedFiles": 0, "createdAt": 0,
            "kind": "step", "inConversation": true, "rowId": id(1), "parts": parts,
        });
        [serde_json::from_value(checkpoint).unwrap()]
    };
    let parts = |prose| [bash("a", Some(0)), bash("b", Some(0)), bash("c", Some(0)), text(prose, "streaming")];
    let mut renderer = Renderer::default();
    let mut transcript = Transcript::default();
    renderer.learn(&step(1, 2));
    renderer.apply(&mut transcript, assistant(1, 1, &parts("It")));
    renderer.apply(&mut transcript, status("running", None));
    renderer.learn(&step(2, 3));
    renderer.apply(&mut transcript, assistant(1, 1, &parts("It works")));
    renderer.apply(&mut transcript, status("completed", None));
    let expected = "$ a\n  ✓ done\n\n$ b\n  ✓ done\n  checkpoint 1\n\n$ c\n  ✓ done\n\nIt works\n  checkpoint 2\n";
    assert_eq!(output(renderer), expected);
}
