//! The user's own instructions and skills, which hold for all of their projects.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

/// They go to the server inside one request.
const BYTES_MAX: usize = 512 << 10;
const FILES_MAX: usize = 500;

const INSTRUCTIONS: &str = "AGENTS.md";

#[derive(Debug, Default)]
pub struct PersonalFiles {
    /// Texts, by their paths from the configuration folder.
    pub files: BTreeMap<String, String>,
    /// For the user: what was left out, and why.
    pub warnings: Vec<String>,
}

impl PersonalFiles {
    /// `$XDG_CONFIG_HOME/towline`, or `~/.config/towline`.
    pub fn folder(variable: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
        let absolute = |name| variable(name).map(PathBuf::from).filter(|folder| folder.is_absolute());
        Some(absolute("XDG_CONFIG_HOME").or_else(|| Some(absolute("HOME")?.join(".config")))?.join("towline"))
    }

    /// Takes `AGENTS.md`, each skill's `SKILL.md`, and then as many of the skills' other files as fit.
    pub fn read(folder: &Path) -> Self {
        let mut personal = Self::default();
        let mut paths = Vec::from_iter(Some(folder.join(INSTRUCTIONS)).filter(|path| path.is_file()));
        let skills = fs::read_dir(folder.join("skills")).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut skills: Vec<_> = skills.filter(|skill| skill.join("SKILL.md").is_file()).collect();
        skills.sort();
        paths.extend(skills.iter().map(|skill| skill.join("SKILL.md")));
        for skill in &skills {
            // Hidden files are a clone's history, or keys.
            let is_visible = |entry: &walkdir::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
            let inside = WalkDir::new(skill).min_depth(1).sort_by_file_name().into_iter().filter_entry(is_visible);
            let files = inside.flatten().filter(|entry| !entry.file_type().is_dir()).map(walkdir::DirEntry::into_path);
            paths.extend(files.filter(|path| *path != skill.join("SKILL.md") && path.is_file()));
        }

        let mut left_out = BTreeMap::<String, Vec<String>>::new();
        let mut room = BYTES_MAX;
        for path in paths {
            let name = path.strip_prefix(folder).unwrap_or(&path).to_string_lossy().into_owned();
            let has_room = personal.files.len() < FILES_MAX && name.len() < room;
            match if has_room { read_text(&path, room - name.len()) } else { Err(too_much()) } {
                Ok(text) => {
                    room -= name.len() + text.len();
                    personal.files.insert(name, text);
                }
                Err(error) => left_out.entry(error.to_string()).or_default().push(name),
            }
        }
        personal.warnings.extend(left_out.iter().map(|(cause, names)| {
            let more = if names.len() > 1 { format!(" and {} more", names.len() - 1) } else { String::new() };
            format!("Of {}, the agent does not get {}{more}: {cause}.", folder.display(), names[0])
        }));
        personal
    }

    /// For files that came with a request.
    pub fn check(files: &BTreeMap<String, String>) -> Result<(), String> {
        let is_plain =
            |path: &str| path.split('/').all(|name| !matches!(name, "" | "." | "..") && !name.contains('\0'));
        let is_known = |path: &str| path == INSTRUCTIONS || (path.starts_with("skills/") && is_plain(path));
        if let Some(path) = files.keys().find(|path| !is_known(path)) {
            return Err(format!("{path:?} is neither {INSTRUCTIONS} nor a path under skills/"));
        }
        let bytes: usize = files.iter().map(|(path, text)| path.len() + text.len()).sum();
        if files.len() > FILES_MAX || bytes > BYTES_MAX { Err(too_much().to_string()) } else { Ok(()) }
    }
}

fn too_much() -> io::Error {
    io::Error::other(format!("instructions and skills may be at most {FILES_MAX} files and {} KiB", BYTES_MAX >> 10))
}

fn read_text(path: &Path, bytes_max: usize) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(bytes_max as u64 + 1).read_to_end(&mut bytes)?;
    // A byte order mark may say that it is UTF-16.
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, ..) if bytes.len().max(text.len()) > bytes_max => Err(too_much()),
        (text, _, false) if !text.contains('\0') => Ok(text.into()),
        _ => Err(io::Error::other("only Unicode text comes along")),
    }
}
