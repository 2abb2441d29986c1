//! Git's globs, on bytes: `*`, `?`, `[…]` and `\`.
//!
//! The patterns come from sandboxes, which rules out the usual crates. `gix-glob` takes exponential time on a run of
//! `**/`. `globset` compiles regular expressions, far larger than their text, and gives `{` a meaning that git does not.

pub struct Glob(Vec<Token>);

#[derive(Clone, PartialEq)]
enum Token {
    Star,
    Any,
    Byte(u8),
    /// A bit for each byte.
    Class(Box<[u128; 2]>),
}

impl Glob {
    /// `None` for a pattern that matches nothing in git, such as one with an open `[`.
    pub fn parse(pattern: &[u8]) -> Option<Self> {
        tokens(pattern).map(Self::new)
    }

    /// A glob for each name of a path's pattern, where `None` is `**`.
    pub fn parse_names(pattern: &[u8]) -> Option<Vec<Option<Self>>> {
        let tokens = tokens(pattern)?;
        let name = |tokens: &[Token]| {
            let is_any_depth = tokens.len() > 1 && tokens.iter().all(|token| *token == Token::Star);
            (!is_any_depth).then(|| Self::new(tokens.into()))
        };
        Some(tokens.split(|token| *token == Token::Byte(b'/')).map(name).collect())
    }

    fn new(mut tokens: Vec<Token>) -> Self {
        tokens.dedup_by(|a, b| *a == Token::Star && *b == Token::Star);
        Self(tokens)
    }

    /// `/` is a byte like any other here.
    pub fn matches(&self, text: &[u8]) -> bool {
        // Most rules are a name or an extension, and fail on their last byte.
        if matches!(self.0.last(), Some(Token::Byte(last)) if text.last() != Some(last)) {
            return false;
        }
        matches_with_stars(&self.0, text, |token| match token {
            Token::Star => None,
            token => Some(move |&byte: &u8| match token {
                Token::Byte(wanted) => *wanted == byte,
                Token::Class(bits) => bits[usize::from(byte / 128)] >> (byte % 128) & 1 == 1,
                Token::Star | Token::Any => true,
            }),
        })
    }
}

/// Whether `items` fit `pattern`. `test` gives the test that a part makes of one item, or `None` for a star, which
/// stands for any run of items. Only the last star is ever tried again, so the time is at most quadratic.
pub fn matches_with_stars<'a, P, I, T: Fn(&I) -> bool>(
    pattern: &'a [P],
    items: &[I],
    test: impl Fn(&'a P) -> Option<T>,
) -> bool {
    let mut part = 0;
    let mut item = 0;
    let mut retry = None;
    while item < items.len() {
        match pattern.get(part).map(&test) {
            Some(None) => {
                part += 1;
                retry = Some((part, item + 1));
            }
            Some(Some(fits)) if fits(&items[item]) => {
                part += 1;
                item += 1;
            }
            _ => {
                let Some(resume) = retry else { return false };
                (part, item) = resume;
                retry = Some((part, item + 1));
            }
        }
    }
    pattern[part..].iter().all(|part| test(part).is_none())
}

fn tokens(mut pattern: &[u8]) -> Option<Vec<Token>> {
    let mut tokens = Vec::new();
    while let Some(&byte) = pattern.split_off_first() {
        tokens.push(match byte {
            b'*' => Token::Star,
            b'?' => Token::Any,
            b'[' => Token::Class(class(&mut pattern)?.into()),
            b'\\' => Token::Byte(*pattern.split_off_first()?),
            byte => Token::Byte(byte),
        });
    }
    Some(tokens)
}

/// Reads what follows `[`, up to and with its `]`.
fn class(pattern: &mut &[u8]) -> Option<[u128; 2]> {
    let is_negated = matches!(pattern.first(), Some(b'!' | b'^'));
    *pattern = &pattern[usize::from(is_negated)..];
    let mut bits = [0u128; 2];
    let mut add = |byte: u8| bits[usize::from(byte / 128)] |= 1 << (byte % 128);
    let mut is_first = true;
    loop {
        if !is_first && let Some(rest) = pattern.strip_prefix(b"]") {
            *pattern = rest;
            return Some(if is_negated { bits.map(|half| !half) } else { bits });
        }
        is_first = false;
        if let Some((name, has)) = NAMED_CLASSES.iter().find(|(name, _)| pattern.starts_with(name.as_bytes())) {
            *pattern = &pattern[name.len()..];
            (0..128).filter(has).for_each(&mut add);
            continue;
        }
        let low = unescaped(pattern)?;
        add(low);
        if matches!(pattern, [b'-', next, ..] if *next != b']') {
            *pattern = &pattern[1..];
            (low..=unescaped(pattern)?).for_each(&mut add);
        }
    }
}

fn unescaped(pattern: &mut &[u8]) -> Option<u8> {
    match *pattern.split_off_first()? {
        b'\\' => pattern.split_off_first().copied(),
        byte => Some(byte),
    }
}

type HasByte = fn(&u8) -> bool;

const NAMED_CLASSES: [(&str, HasByte); 12] = [
    ("[:alnum:]", u8::is_ascii_alphanumeric),
    ("[:alpha:]", u8::is_ascii_alphabetic),
    ("[:blank:]", |byte| matches!(byte, b' ' | b'\t')),
    ("[:cntrl:]", u8::is_ascii_control),
    ("[:digit:]", u8::is_ascii_digit),
    ("[:graph:]", u8::is_ascii_graphic),
    ("[:lower:]", u8::is_ascii_lowercase),
    ("[:print:]", |byte| matches!(byte, b' '..=b'~')),
    ("[:punct:]", u8::is_ascii_punctuation),
    ("[:space:]", u8::is_ascii_whitespace),
    ("[:upper:]", u8::is_ascii_uppercase),
    ("[:xdigit:]", u8::is_ascii_hexdigit),
];
