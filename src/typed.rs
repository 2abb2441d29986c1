//! Text as people type, paste and save it.

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncReadExt;

/// The most that is read from stdin as one text. A long one is sent as an attachment.
pub const TEXT_BYTES_MAX: usize = towline_client::wire::api::ATTACHMENT_BYTES_MAX;

/// Every line ends in `\n`, and there is no byte order mark.
pub fn clean(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

/// The words of the command line as one text, or stdin when they are `-` or none. `what` names it in errors.
pub async fn words_or_stdin(words: &[String], what: &str) -> Result<String> {
    if matches!(words, [] | [_]) && words.iter().all(|word| word == "-") {
        stdin(what).await
    } else {
        Ok(clean(&words.join(" ")))
    }
}

pub async fn stdin(what: &str) -> Result<String> {
    if std::io::IsTerminal::is_terminal(&std::io::stdin()) {
        crate::print::hint(format!("Type {what}, then Ctrl-D on a line of its own."));
    }
    let mut bytes = Vec::new();
    let read = tokio::io::stdin().take(TEXT_BYTES_MAX as u64 + 1).read_to_end(&mut bytes).await;
    read.with_context(|| format!("cannot read {what} from standard input"))?;
    ensure!(bytes.len() <= TEXT_BYTES_MAX, "{what} is too long: shorten it, or send it as a file with `towline cp`");
    let text = str::from_utf8(&bytes).ok().with_context(|| format!("{what} is not UTF-8 text: save it as UTF-8"))?;
    Ok(clean(text))
}

/// A blank value, as an unset shell variable gives, is no value.
pub fn given(text: Option<impl AsRef<str>>) -> Option<String> {
    text.map(|text| clean(text.as_ref()).trim().to_owned()).filter(|text| !text.is_empty())
}

/// Parses a flag such as `--env NAME=VALUE`.
pub fn variable(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.to_owned())));
    match name.trim() {
        "" => Err("write it as NAME=VALUE".into()),
        name => match value.or_else(|| std::env::var(name).ok()) {
            Some(value) => Ok((name.into(), value)),
            None => Err("this shell has no such variable: write it as NAME=VALUE".into()),
        },
    }
}

/// Parses a flag such as `--memory 4GiB`.
pub fn size(text: &str) -> Result<u64, String> {
    let size = text.trim().parse::<bytesize::ByteSize>();
    size.map(|size| size.0).map_err(|_| "write a size such as 512MiB or 4GiB".into())
}

/// Parses a flag such as `--max-tokens 2,000,000`.
pub fn number(text: &str) -> Result<u64, String> {
    text.trim().replace(['_', ','], "").parse().map_err(|_| "write a whole number".into())
}

/// Parses a flag such as `--max-cost 2.50`.
pub fn dollars(text: &str) -> Result<f64, &'static str> {
    let dollars = text.trim().trim_start_matches('$').parse().ok();
    dollars
        .filter(|dollars: &f64| dollars.is_finite() && *dollars > 0.0)
        .ok_or("write US dollars above 0, such as 2.50")
}

/// Parses `--effort`. A blank value is none.
pub fn effort(text: &str) -> Result<String, &'static str> {
    let effort = clean(text).trim().to_lowercase();
    let is_known = ["", "none", "low", "medium", "high", "max"].contains(&&*effort);
    if is_known { Ok(effort) } else { Err("write none, low, medium, high, or max for the highest that the model has") }
}

/// Parses the number of a checkpoint.
pub fn checkpoint(text: &str) -> Result<u64, &'static str> {
    clean(text).trim().parse().map_err(|_| "a checkpoint is a number from 0 up: `towline steps ID` lists them")
}

#[test]
fn text_from_any_system_comes_out_alike() {
    assert_eq!(clean("\u{feff}a\r\nb\rc\n"), "a\nb\nc\n");
    assert_eq!((size(" 2 gib "), number("1,000_000 ")), (Ok(2 << 30), Ok(1_000_000)));
}
