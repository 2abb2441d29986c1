//! Reads the names that makers, routers and clouds give to one model.

/// The name in the table of such as `anthropic/claude-sonnet-4.5:nitro`, `gpt-5.5-2026-04-23` and
/// `us.anthropic.claude-opus-4-1-20250805-v1:0`.
pub(super) fn plain(name: &str) -> String {
    let name = name.trim().to_ascii_lowercase();
    let name = name.rsplit('/').next().unwrap_or_default();
    let name = ["anthropic.", "openai."].iter().find_map(|maker| Some(name.split_once(maker)?.1)).unwrap_or(name);
    let name = name.split([':', '@', '[']).next().unwrap_or_default();
    let mut words: Vec<_> = name.split(['-', '.']).collect();
    if let ["claude", .., "v1" | "v2"] = words[..] {
        words.pop();
    }
    let digits = |word: &str, count| word.len() == count && word.bytes().all(|byte| byte.is_ascii_digit());
    match words[..] {
        [ref rest @ .., date] if digits(date, 8) => rest.join("-"),
        [ref rest @ .., year, month, day] if digits(year, 4) && digits(month, 2) && digits(day, 2) => rest.join("-"),
        _ => words.join("-"),
    }
}

/// The parts of a plain name such as `claude-opus-5-6` or `gpt-6-3-astra`.
pub(super) struct Release<'a> {
    pub line: &'a str,
    pub family: Vec<&'a str>,
    pub version: Vec<u8>,
}

impl<'a> Release<'a> {
    pub fn of(plain_name: &'a str) -> Option<Self> {
        let (line, rest) = plain_name.split_once('-')?;
        // `gpt-oss` has open weights, and no version.
        let is_numbered = line == "claude" || (line == "gpt" && rest.starts_with(|c: char| c.is_ascii_digit()));
        let family = rest.split('-').filter(|word| word.parse::<u8>().is_err()).collect();
        let version: Vec<_> = rest.split('-').filter_map(|word| word.parse().ok()).collect();
        (is_numbered && !version.is_empty()).then_some(Self { line, family, version })
    }
}
