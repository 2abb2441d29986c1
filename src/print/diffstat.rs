//! A diffstat, laid out as git's.

use towline_client::wire::api::{Diffstat, FileStat};

use super::{Line, Tone, text, units};

/// The longest bar of plus and minus signs.
const BAR_COLUMNS_MAX: u64 = 40;

/// A line for each of the first `files_max` files, and then the totals.
pub fn diffstat(stat: &Diffstat, files_max: usize) -> Vec<Line> {
    let shown = &stat.files[..stat.files.len().min(files_max)];
    let name = |file: &FileStat| {
        let old = file.old_path.as_ref().map(|old| format!("{old} => ")).unwrap_or_default();
        text::safe(&(old + &file.path)).replace('\n', "␊").replace('\t', "␉")
    };
    let names = shown.iter().map(|file| text::width(&name(file))).max().unwrap_or(0);
    let largest = shown.iter().map(|file| file.added + file.removed).max().unwrap_or(0);
    let digits = largest.to_string().len();
    let bar =
        |sign: &str, lines: u64| sign.repeat((lines * BAR_COLUMNS_MAX).div_ceil(largest.max(BAR_COLUMNS_MAX)) as usize);
    let mut lines = Vec::new();
    for file in shown {
        let name = name(file);
        let line = Line::plain(format!(" {name}{} | ", " ".repeat(names - text::width(&name))));
        lines.push(match file.added + file.removed {
            _ if file.binary => line.and(Tone::Plain, "Bin"),
            0 => line.and(Tone::Plain, format!("{:digits$}", 0)),
            changed => line
                .and(Tone::Plain, format!("{changed:digits$} "))
                .and(Tone::Good, bar("+", file.added))
                .and(Tone::Bad, bar("-", file.removed)),
        });
    }
    if stat.files.len() > shown.len() {
        lines.push(Line::of(Tone::Dim, format!(" … and {} more", stat.files.len() - shown.len())));
    }
    lines.push(Line::plain(format!(
        " {} changed, {}(+), {}(-)",
        units::count(stat.files.len(), "file"),
        units::count(stat.added(), "insertion"),
        units::count(stat.removed(), "deletion")
    )));
    lines
}

#[test]
fn bars_are_scaled_and_the_totals_count_files_that_are_not_listed() {
    let file =
        |path: &str, added, removed| FileStat { path: path.into(), old_path: None, added, removed, binary: false };
    let moved = FileStat { old_path: Some("日".into()), ..file("b", 0, 0) };
    let image = FileStat { binary: true, ..file("c\n", 0, 0) };
    let stat = Diffstat { files: vec![file("a", 399, 1), moved, image, file("d", 1, 0)] };
    let lines: Vec<_> = diffstat(&stat, 3).iter().map(|line| line.painted(super::Palette::None)).collect();
    let first = format!(" a       | 400 {}-", "+".repeat(40));
    let totals = " 4 files changed, 400 insertions(+), 1 deletion(-)";
    assert_eq!(lines, [&first, " 日 => b |   0", " c␊      | Bin", " … and 1 more", totals]);
}
