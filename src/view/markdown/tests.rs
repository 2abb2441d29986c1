use super::*;

fn rows(fragments: impl IntoIterator<Item = String>, room: usize) -> Vec<Line> {
    let mut markdown = Markdown::new(Palette::Colour);
    let mut done = Vec::new();
    fragments.into_iter().for_each(|text| markdown.push(Piece::Prose(Tone::Plain, text), room, &mut done));
    [done, markdown.preview(room)].concat()
}

/// Also checks that it makes no difference how the text is cut.
#[track_caller]
fn check(source: &str, room: usize, expected: &[&str]) {
    let whole = rows([source.to_owned()], room);
    assert_eq!(whole, rows(source.chars().map(String::from), room));
    assert_eq!(whole.iter().map(|row| row.painted(Palette::None).trim_end().to_owned()).collect::<Vec<_>>(), expected);
}

#[test]
fn rows_break_at_spaces() {
    let expected = ["the quick", "brown fox", "jumps", "", "abcdefghi", "jk", "日本語日", "本語"];
    check("the quick brown fox jumps\n\nabcdefghijk 日本語日本語", 9, &expected);
}

#[test]
fn emphasis_and_code_are_styles() {
    let row = &rows(["**a** *b* ***c*** `*d*` snake_case_name Vec<T>".to_owned()], 80)[0];
    let expected = "\x1b[1ma\x1b[0m \x1b[3mb\x1b[0m \x1b[1;3mc\x1b[0m \x1b[36m*d*\x1b[0m snake_case_name Vec<T>";
    assert_eq!(row.painted(Palette::Colour), expected);
}

#[test]
fn code_outside_backticks_loses_no_character() {
    let texts = [
        "edit __init__.py and src/__tests__/a.js",
        "2*3*4, 2**3 + 4**5 and (a+b)*c*(d)",
        "match *.rs and **/*.ts",
        "src/**/a and lib/**/b",
        "call handlers[i](event)",
        r"\d+\.\d+ in C:\me\.git and \\host\share",
    ];
    texts.into_iter().for_each(|text| check(text, 80, &[text]));
    check(
        r"**.env** **a**/**b** __two words__ 日本**語**で \*c\* **see a[0](x)** d",
        80,
        &[".env a/b two words 日本語で *c* see a[0](x) d"],
    );
}

#[test]
fn headings_lists_and_quotes_keep_their_shape() {
    let source = "## In C#\n- one two three four\n  12. five six seven\n> quoted words that wrap\n>\n> * x\n* * *";
    let expected = [
        "In C#",
        "• one two three",
        "  four",
        "  12. five six",
        "      seven",
        "│ quoted words",
        "│ that wrap",
        "│",
        "│ • x",
        "───────────────",
    ];
    check(source, 15, &expected);
}

#[test]
fn code_is_left_as_it_is() {
    check(
        "````md\n# a **b**\n```\n- c | d\n````\n*e*\n\n    *f*",
        9,
        &["md", "# a **b**", "```", "- c | d", "e", "", "    *f*"],
    );
    check("1. a\n   ```\n     > b\n   ```\n> ~~~\n> *c*\n*d*", 20, &["1. a", "     > b", "│ *c*", "d"]);
}

#[test]
fn a_link_shows_its_address_and_nothing_acts_on_the_terminal() {
    let source = "[a.com](http://b.com) <http://c.com> ![p](d.png) &#27;[2J\n[1]: http://e.com";
    check(source, 80, &["a.com (http://b.com) http://c.com p (d.png) ␛[2J", "[1]: http://e.com"]);
}

#[test]
fn a_table_is_lined_up_and_loses_no_cell() {
    let source = "| Name | N |\n|---|--:|\n| `a|b` | 1 |\n| a long name | 200 | x |\nafter | this\n\na | b\nc";
    let expected = [
        "Name   │    N │",
        "───────┼──────┼──",
        "a|b    │    1 │",
        "a long │  200 │ x",
        "name   │      │",
        "after  │ this │",
        "",
        "a | b",
        "c",
    ];
    check(source, 17, &expected);
    check("|aaaaaa|bbbbbb|\n|-|-|\n|c|d|", 9, &["aaaaaa │", "bbbbbb", "c │ d"]);
}

#[test]
fn little_is_held_back_however_long_the_text_is() {
    for (start, piece) in [("", "word "), ("", "é"), ("```\n", "word"), ("|a|\n|-|\n", "|word|\n"), ("", "> - word\n")]
    {
        let mut markdown = Markdown::new(Palette::Colour);
        let mut done = Vec::new();
        markdown.push(Piece::Prose(Tone::Plain, format!("{start}{}", piece.repeat(20_000))), 80, &mut done);
        let held = markdown.preview(80);
        assert!(held.iter().map(Line::width).sum::<usize>() < 16 << 10, "{piece}");
        let shown: String = [done, held].concat().iter().map(|row| row.painted(Palette::None)).collect();
        assert_eq!(shown.matches(['w', 'é']).count(), 20_000, "{piece}");
    }
}

#[test]
fn a_fence_that_is_left_open_ends_with_its_text() {
    let mut markdown = Markdown::new(Palette::Colour);
    let mut done = Vec::new();
    let prose = |text: &str| Piece::Prose(Tone::Plain, text.into());
    for piece in [prose("```\n*a*\n"), Piece::Flush, prose("*b*\n"), Piece::NewText(Tone::Plain), prose("*c*\n")] {
        markdown.push(piece, 80, &mut done);
    }
    assert_eq!(done.iter().map(|row| row.painted(Palette::None)).collect::<Vec<_>>(), ["*a*", "*b*", "c"]);
}
