use towline_wire::api::{Cursor, Delivery, Message, Slug, checked_text, decode_body};

fn refusal(body: &str) -> Slug {
    decode_body::<Message>(body.as_bytes()).unwrap_err().error
}

#[test]
fn text_is_trimmed_as_javascript_trims() {
    let trimmed = [0x9..=0xd, 0x20..=0x20, 0xa0..=0xa0, 0x1680..=0x1680, 0x2000..=0x200a, 0x2028..=0x2029];
    let also = [0x202f, 0x205f, 0x3000, 0xfeff];
    for c in '\0'..='\u{ffff}' {
        let expected = trimmed.iter().any(|range| range.contains(&u32::from(c))) || also.contains(&u32::from(c));
        assert_eq!(checked_text(&format!("{c}x{c}")) == Ok("x"), expected, "{c:?}");
    }
}

#[test]
fn the_bound_counts_utf16_units_and_is_itself_taken() {
    assert!(checked_text(&"😀".repeat(8000)).is_ok());
    assert_eq!(checked_text(&format!("{}x", "😀".repeat(8000))).unwrap_err().error, Slug::MessageTooLong);
}

#[test]
fn too_long_wins_over_every_other_fault() {
    let x = |count| "x".repeat(count);
    assert_eq!(refusal(&format!(r#"{{"extra":1,"text":"{}"}}"#, x(16_001))), Slug::MessageTooLong);
    assert_eq!(refusal(&format!(r#"{{"text":"\ud800{}","delivery":"queue"}}"#, x(16_000))), Slug::MessageTooLong);
    assert_eq!(refusal(&format!(r#"{{"text":"\ud800{}","delivery":"queue"}}"#, x(15_999))), Slug::InvalidRequest);
    assert_eq!(refusal(r#"["hi","queue",null]"#), Slug::InvalidRequest);
}

#[test]
fn a_byte_order_mark_and_a_nul_are_taken() {
    let message = decode_body("\u{feff}{\"text\":\"a\\u0000\",\r\n\"delivery\":\"steer\"}\r\n".as_bytes());
    assert_eq!(message, Ok(Message::new("a\0", Delivery::Steer)));
}

#[test]
fn a_cursor_is_two_decimal_numbers() {
    assert_eq!("3:7".parse(), Ok(Cursor { sequence: 3, revision: 7 }));
    for bad in ["", "3", "3:", ":7", "+3:7", "-3:7", "3:7:1", "3: 7", "99999999999999999999:0"] {
        assert!(bad.parse::<Cursor>().is_err(), "{bad}");
    }
}
