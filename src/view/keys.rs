//! What each key does.

use crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use towline_client::wire::api::Delivery;

use super::editor::{Editor, Motion};
use crate::typed;

/// What the user asks of the session.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    Say(String, Delivery),
    TakeBack,
    Stop,
    /// Ctrl-C: stops the turn if there is one to stop, and otherwise leaves.
    Interrupt,
    Resume,
    /// Opens the input line in the user's editor.
    Compose,
    Suspend,
    Leave,
}

/// Edits the line, or returns the action that the key stands for.
pub fn press(editor: &mut Editor, event: Event) -> Option<Action> {
    use KeyCode::*;
    let KeyEvent { code, modifiers, .. } = match event {
        Event::Key(key) => key,
        Event::Paste(text) => {
            editor.insert(&typed::clean(&text));
            return None;
        }
        _ => return None,
    };
    let control = modifiers.contains(KeyModifiers::CONTROL);
    let alt = modifiers.contains(KeyModifiers::ALT);
    match (code, control, alt) {
        (Enter, _, true) => editor.insert("\n"),
        // Enter arrives as Ctrl-J when it was typed before the view began.
        (Enter, ..) | (Char('j'), true, _) => return say(editor, Delivery::Steer),
        (Tab, ..) => return say(editor, Delivery::Queue),
        (Esc, ..) => return Some(Action::Stop),
        (Char('c'), true, _) => return Some(Action::Interrupt),
        (Char('r'), true, _) => return Some(Action::Resume),
        (Char('g'), true, _) => return Some(Action::Compose),
        (Char('z'), true, _) => return Some(Action::Suspend),
        (Char('d'), true, _) if editor.at_end() => return Some(Action::Leave),
        (Up, ..) | (Char('p'), true, _) if editor.is_empty() => return Some(Action::TakeBack),

        (Left, false, false) | (Char('b'), true, _) => editor.go(Motion::Left),
        (Right, false, false) | (Char('f'), true, _) => editor.go(Motion::Right),
        (Left, ..) | (Char('b'), _, true) => editor.go(Motion::WordLeft),
        (Right, ..) | (Char('f'), _, true) => editor.go(Motion::WordRight),
        (Up, ..) | (Char('p'), true, _) => editor.go(Motion::Up),
        (Down, ..) | (Char('n'), true, _) => editor.go(Motion::Down),
        (Home, ..) | (Char('a'), true, _) => editor.go(Motion::LineStart),
        (End, ..) | (Char('e'), true, _) => editor.go(Motion::LineEnd),

        (Backspace, _, true) | (Char('w'), true, _) => editor.delete(Motion::WordLeft),
        (Backspace, ..) | (Char('h'), true, _) => editor.delete(Motion::Left),
        (Delete, ..) | (Char('d'), true, _) => editor.delete(Motion::Right),
        (Char('d'), _, true) => editor.delete(Motion::WordRight),
        (Char('u'), true, _) => editor.delete(Motion::LineStart),
        (Char('k'), true, _) => editor.delete(Motion::LineEnd),
        (Char('y'), true, _) => editor.yank(),
        (Char(character), false, false) => editor.insert(character.encode_utf8(&mut [0; 4])),
        _ => {}
    }
    None
}

fn say(editor: &mut Editor, delivery: Delivery) -> Option<Action> {
    Some(editor.take()).filter(|text| !text.trim().is_empty()).map(|text| Action::Say(text, delivery))
}

#[test]
fn a_paste_of_several_lines_is_one_message() {
    let mut editor = Editor::default();
    assert_eq!(press(&mut editor, Event::Key(KeyCode::Enter.into())), None);
    assert_eq!(press(&mut editor, Event::Paste("a\r\n\tb\rc".into())), None);
    let action = press(&mut editor, Event::Key(KeyCode::Tab.into()));
    assert_eq!(action, Some(Action::Say("a\n\tb\nc".into(), Delivery::Queue)));
}
