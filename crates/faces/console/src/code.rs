//! Highlights code, line by line.

use std::ops::Range;

use pulldown_cmark_escape::escape_html_body_text;
use synoptic::TokOpt;

/// How much one call highlights. The rest is shown plain.
const PAINTED_BYTES_MAX: usize = 512 << 10;

/// Each block counts as this much more, for the cost of setting up the highlighter.
const BLOCK_BYTES: usize = 2 << 10;

/// Highlighting takes time quadratic in the length of a line, so a longer one is shown plain.
const LINE_BYTES_MAX: usize = 500;

/// The classes that the style sheet colours.
pub(crate) const CLASSES: [&str; 6] = ["comment", "function", "keyword", "number", "string", "type"];

pub(crate) struct Token {
    bytes: Range<usize>,
    class: &'static str,
}

#[derive(Default)]
pub(crate) struct Painter {
    painted_bytes: usize,
}

impl Painter {
    /// The HTML of each line.
    pub fn paint(&mut self, lines: &[&str], language: &str) -> Vec<String> {
        let tokens = self.tokens(lines, language);
        lines.iter().zip(tokens).map(|(line, tokens)| coloured(line, &tokens, 0..line.len())).collect()
    }

    /// The coloured tokens of each line.
    pub fn tokens(&mut self, lines: &[&str], language: &str) -> Vec<Vec<Token>> {
        self.painted_bytes += BLOCK_BYTES + lines.iter().map(|line| line.len() + 1).sum::<usize>();
        let within = self.painted_bytes <= PAINTED_BYTES_MAX;
        let Some(mut highlighter) = within.then(|| synoptic::from_extension(&extension(language), 1)).flatten() else {
            return lines.iter().map(|_| Vec::new()).collect();
        };
        // The highlighter turns tabs into spaces, so only its token boundaries are used, with the original text.
        let seen = |line: &&str| if line.len() > LINE_BYTES_MAX { String::new() } else { line.replace('\t', " ") };
        let seen: Vec<_> = lines.iter().map(seen).collect();
        highlighter.run(&seen);
        let tokens_of = |(number, line): (usize, &&str)| {
            let mut tokens = Vec::new();
            let mut start = 0;
            for token in highlighter.line(number, &seen[number]) {
                let end = start + token.text().len();
                if !line.is_char_boundary(end) {
                    break;
                }
                tokens.extend(class(&token).map(|class| Token { bytes: start..end, class }));
                start = end;
            }
            tokens
        };
        lines.iter().enumerate().map(tokens_of).collect()
    }

    pub fn numbered(&mut self, text: &str, language: &str) -> String {
        let painted = self.paint(&text.lines().collect::<Vec<_>>(), language);
        painted.iter().zip(1..).map(|(html, number)| line("same", Some(number), html)).collect()
    }
}

/// The HTML of a part of a line, given the tokens of all of it.
pub(crate) fn coloured(line: &str, tokens: &[Token], part: Range<usize>) -> String {
    let mut html = String::new();
    let mut done = part.start;
    for Token { bytes, class } in tokens {
        let inside = bytes.start.max(part.start)..bytes.end.min(part.end);
        if !inside.is_empty() {
            html += &escaped(&line[done..inside.start]);
            done = inside.end;
            html += &format!(r#"<span class="{class}">{}</span>"#, escaped(&line[inside]));
        }
    }
    html + &escaped(&line[done..part.end])
}

/// The number is an attribute, so that it is not copied with the code.
pub(crate) fn line(kind: &str, number: Option<u64>, html: &str) -> String {
    let number = number.map_or_else(String::new, |number| format!(r#" data-number="{number}""#));
    format!("<span class=\"line {kind}\"{number}>{html}\n</span>")
}

pub(crate) fn escaped(text: &str) -> String {
    let mut html = String::new();
    escape_html_body_text(&mut html, text).expect("a string takes any text");
    html
}

fn extension(language: &str) -> String {
    let name = language.trim().rsplit(['.', '/']).next().unwrap_or_default().to_lowercase();
    let known = match name.as_str() {
        "rust" => "rs",
        "python" | "pyi" => "py",
        "javascript" | "jsx" | "mjs" | "cjs" => "js",
        "typescript" | "mts" => "ts",
        "shell" | "zsh" | "console" => "sh",
        "golang" => "go",
        "csharp" => "cs",
        "kotlin" => "kt",
        "haskell" => "hs",
        "patch" => "diff",
        "svg" => "xml",
        other => other,
    };
    known.into()
}

fn class(token: &TokOpt) -> Option<&'static str> {
    let TokOpt::Some(_, name) = token else { return None };
    Some(match name.as_str() {
        "comment" | "quote" => "comment",
        "function" | "macro" | "key" | "link" => "function",
        "keyword" | "heading" | "header" | "tag" | "deletion" => "keyword",
        "digit" | "boolean" => "number",
        "string" | "character" | "block" | "insertion" => "string",
        "struct" | "type" | "namespace" => "type",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn painted(line: &str, language: &str) -> String {
        Painter::default().paint(&[line], language).concat()
    }

    #[test]
    fn a_language_is_found_by_name_extension_or_path() {
        for language in ["rust", "RS", " Rust ", "src/main.rs"] {
            assert_eq!(painted("\tloop", language), "\t<span class=\"keyword\">loop</span>");
        }
        assert_eq!(painted("loop <b>", "\"><script>"), "loop &lt;b&gt;");
    }

    #[test]
    fn too_much_code_is_shown_plain() {
        assert!(!painted(&"loop ".repeat(LINE_BYTES_MAX), "rs").contains('<'));
        let mut painter = Painter { painted_bytes: PAINTED_BYTES_MAX };
        assert_eq!(painter.paint(&["loop <"], "rs"), ["loop &lt;"]);
    }

    #[test]
    fn highlighting_keeps_any_text_as_it_is() {
        let atoms = "\" ' ` ${ } { /* */ // # \\ \t <b> & é 字 😀 \u{301} \0 f\" fn x( 1.5 <!-- --> \"\"\" =";
        let atoms: Vec<_> = atoms.split(' ').chain([" "]).collect();
        let mut random = fastrand::Rng::with_seed(6);
        for language in ["rs", "py", "ts", "go", "c", "sh", "html", "md", "yaml", "rb"] {
            let line = |_| (0..random.usize(..14)).map(|_| *random.choice(&atoms).unwrap()).collect::<String>();
            let lines: Vec<_> = (0..200).map(line).collect();
            let lines: Vec<_> = lines.iter().map(String::as_str).collect();
            for (line, html) in lines.iter().zip(Painter::default().paint(&lines, language)) {
                let bare = CLASSES.iter().fold(html, |html, it| html.replace(&format!(r#"<span class="{it}">"#), ""));
                assert_eq!(bare.replace("</span>", ""), escaped(line), "{language}");
            }
        }
    }
}
