//! Naming a few of many things in a sentence.

use std::path::Path;

const NAMED_MAX: usize = 8;

/// The first few paths, and how many more there are.
pub fn name_some(paths: &[impl AsRef<Path>]) -> String {
    show_some(paths, |path| format!("{:.200}", path.as_ref().to_string_lossy().escape_debug().to_string()))
}

/// The same for paths as git and versions give them.
pub fn name_files(paths: &[Vec<u8>]) -> String {
    name_some(&paths.iter().map(|path| String::from_utf8_lossy(path).into_owned()).collect::<Vec<_>>())
}

pub(crate) fn show_some<T>(items: &[T], show: impl Fn(&T) -> String) -> String {
    let mut shown: Vec<_> = items.iter().take(NAMED_MAX).map(show).collect();
    shown.extend((items.len() > NAMED_MAX).then(|| format!("and {} more", items.len() - NAMED_MAX)));
    shown.join(", ")
}
