//! Markdown to HTML that can do nothing but show text and link to the web.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use ammonia::{Builder, UrlRelative};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use crate::code::{CLASSES, Painter, escaped};

/// Text that nests deeper is shown as it was written. HTML parsers take time quadratic in the depth.
const DEPTH_MAX: usize = 32;

const TAGS: &str =
    "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre span strong table tbody td th thead tr ul";

const ALIGNMENTS: [&str; 3] = ["left", "center", "right"];

static SANITISER: LazyLock<Builder> = LazyLock::new(|| {
    let mut sanitiser = Builder::empty();
    sanitiser
        .tags(TAGS.split(' ').collect())
        .generic_attributes(HashSet::new())
        .tag_attributes(HashMap::from([("a", ["href"].into()), ("ol", ["start"].into())]))
        .add_allowed_classes("span", &CLASSES)
        .add_allowed_classes("th", &ALIGNMENTS)
        .add_allowed_classes("td", &ALIGNMENTS)
        .url_schemes(["http", "https", "mailto"].into())
        .url_relative(UrlRelative::Deny)
        .set_tag_attribute_value("a", "target", "_blank");
    sanitiser
});

fn parser(text: &str) -> Parser<'_> {
    Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS)
}

/// Returns the nesting depth after `event`.
fn descend(depth: &mut usize, event: &Event) -> usize {
    match event {
        Event::Start(_) => *depth += 1,
        Event::End(_) => *depth -= 1,
        _ => {}
    }
    *depth
}

pub(crate) fn html(text: &str, painter: &mut Painter) -> String {
    let mut source = parser(text);
    let mut events = Vec::new();
    let mut depth = 0;
    while let Some(event) = source.next() {
        let event = match event {
            Event::Start(Tag::CodeBlock(kind)) => {
                let texts =
                    source.by_ref().map_while(|event| if let Event::Text(it) = event { Some(it) } else { None });
                let code: String = texts.map(|text| text.into_string()).collect();
                let info = if let CodeBlockKind::Fenced(info) = &kind { &**info } else { "" };
                let language = info.split([' ', ',']).next().unwrap_or_default();
                let lines = painter.paint(&code.lines().collect::<Vec<_>>(), language);
                Event::Html(format!("<pre><code>{}</code></pre>", lines.join("\n")).into())
            }
            // Models write `Vec<T>` far more often than they mean a tag.
            Event::Html(text) | Event::InlineHtml(text) => Event::Text(text),
            Event::Start(Tag::HtmlBlock) => Event::Start(Tag::Paragraph),
            Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
            // Loading an image would tell its host whatever the model put in the address.
            Event::Start(Tag::Image { link_type, dest_url, title, id }) => {
                let link = Event::Start(Tag::Link { link_type, dest_url, title, id });
                descend(&mut depth, &link);
                events.push(link);
                Event::Text("Image: ".into())
            }
            Event::End(TagEnd::Image) => Event::End(TagEnd::Link),
            Event::TaskListMarker(done) => Event::Text(if done { "☑ " } else { "☐ " }.into()),
            other => other,
        };
        if descend(&mut depth, &event) > DEPTH_MAX {
            return format!("<pre>{}</pre>", escaped(text));
        }
        events.push(event);
    }
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, events.into_iter());
    // The page's policy forbids inline styles. Text cannot end as a tag does, since its `>` is escaped.
    for side in ALIGNMENTS {
        html = html.replace(&format!(r#" style="text-align: {side}">"#), &format!(r#" class="{side}">"#));
    }
    SANITISER.clean(&html).to_string()
}

/// The offset of the first line of the last block.
pub(crate) fn last_block(text: &str) -> usize {
    let mut depth = 0;
    let mut start = 0;
    for (event, range) in parser(text).into_offset_iter() {
        if depth == 0 {
            start = range.start;
        }
        descend(&mut depth, &event);
    }
    text[..start].rfind('\n').map_or(0, |end| end + 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Piece, render};

    fn shown(text: &str) -> String {
        html(text, &mut Painter::default())
    }

    #[test]
    fn markdown_is_rendered_and_its_code_highlighted() {
        assert_eq!(shown("**a** `b`"), "<p><strong>a</strong> <code>b</code></p>\n");
        assert_eq!(shown("```rust,ignore\nloop\n```"), r#"<pre><code><span class="keyword">loop</span></code></pre>"#);
    }

    #[test]
    fn a_column_is_aligned_by_a_class() {
        let html = shown("|a|b|c|\n|-:|:-:|-|\n|d|e|f style=\"text-align: left\">|");
        assert!(html.contains(r#"<th class="right">a</th><th class="center">b</th><th>c</th>"#), "{html}");
        assert!(html.contains(r#"<td class="center">e</td><td>f style="text-align: left"&gt;</td>"#), "{html}");
    }

    #[test]
    fn html_stays_text() {
        assert_eq!(shown("a Vec<T> &lt;"), "<p>a Vec&lt;T&gt; &lt;</p>\n");
        assert_eq!(shown("<script>alert(1)</script>"), "<p>&lt;script&gt;alert(1)&lt;/script&gt;</p>\n");
        assert_eq!(shown("```\"><b>\n</pre><b>\n```"), "<pre><code>&lt;/pre&gt;&lt;b&gt;</code></pre>");
    }

    #[test]
    fn only_links_to_the_web_lead_anywhere() {
        let link = shown(r#"[a](https://example.com/ "title")"#);
        assert_eq!(
            link,
            "<p><a href=\"https://example.com/\" target=\"_blank\" rel=\"noopener noreferrer\">a</a></p>\n"
        );
        for address in ["javascript:a()", "JaVa&#x09;Script:a()", "data:text/html,a", "/api", "//example.com", "#/"] {
            for text in [format!("[a]({address})"), format!("![a]({address})"), format!("[a]\n\n[a]: {address}")] {
                assert!(shown(&text).contains("<a ") && !shown(&text).contains("href"), "{text}");
            }
        }
    }

    #[test]
    fn an_image_becomes_a_link() {
        let html = shown("![chart](https://example.com/a.png)");
        assert!(html.contains(">Image: chart</a>") && !html.contains("<img"), "{html}");
    }

    #[test]
    fn deep_nesting_is_shown_as_written() {
        assert_eq!(shown(&">".repeat(10_000)), format!("<pre>{}</pre>", "&gt;".repeat(10_000)));
    }

    #[test]
    fn streaming_a_character_at_a_time_comes_to_the_same() {
        let text = "# 😀 Plan\n\nFirst *this*.\n\n```sh\nls\n\nls\n```\n- a\n- b\n\nDone.";
        let mut settled = String::new();
        let mut unsettled = Vec::new();
        let mut last = String::new();
        for character in text.chars() {
            unsettled.extend_from_slice(character.encode_utf16(&mut [0; 2]));
            let rendered = render(&[Piece::Streaming { text: String::from_utf16(&unsettled).unwrap() }]).remove(0);
            unsettled.drain(..rendered.taken);
            (settled, last) = (settled + &rendered.settled, rendered.html);
        }
        assert_eq!(last, "<p>Done.</p>\n");
        assert_eq!((settled + &last).replace('\n', ""), shown(text).replace('\n', ""));
    }
}
