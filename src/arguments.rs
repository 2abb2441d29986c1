//! Hides the secrets among this process's arguments, which every user of the machine can read in `/proc`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::{env, fs, io, ptr};

/// The field of `/proc/self/stat` that says where the arguments begin, counted from 1.
const ARG_START_FIELD: usize = 48;

/// Returns the arguments as they were given. Call it before any thread is started.
pub fn take() -> Vec<OsString> {
    let given: Vec<_> = env::args_os().collect();
    let words: Vec<_> = given.iter().map(|word| word.as_bytes()).collect();
    let shown = masked(&words);
    if shown != words
        && let Err(error) = overwrite(&words.join(&0), &shown.join(&0))
    {
        crate::print::hint(format!("Other users of this machine can see this command's arguments: {error}"));
    }
    given
}

/// Each word keeps its length.
fn masked(words: &[&[u8]]) -> Vec<Vec<u8>> {
    let before = std::iter::once(&b""[..]).chain(words.iter().copied());
    let mask = |(before, word): (&[u8], &&[u8])| {
        let mut word = word.to_vec();
        if let Some(start) = secret_start(before, &word) {
            word[start..].fill(b'*');
        }
        word
    };
    before.zip(words).map(mask).collect()
}

/// Where the secret in `word` begins. All the rest of it is hidden, since a malformed URL may have its password anywhere.
fn secret_start(before: &[u8], word: &[u8]) -> Option<usize> {
    let after = |sign: &[u8], from: usize| {
        word[from..].windows(sign.len()).position(|part| part == sign).map(|at| from + at + sign.len())
    };
    let value_of = |flags: &[&[u8]], joined: &[&[u8]]| match flags.contains(&before) {
        true => Some(0),
        false => joined.iter().find(|flag| word.starts_with(flag)).map(|flag| flag.len()),
    };
    if let Some(value) = value_of(&[b"--env", b"-e"], &[b"--env=", b"-e=", b"-e"]) {
        return after(b"=", value);
    }
    if let Some(value) = value_of(&[b"--postgres"], &[b"--postgres="]) {
        return after(b"://", value).or_else(|| after(b"=", value));
    }
    // A login in any other URL, such as that of --repository.
    after(b"://", 0).filter(|&rest| word[rest..].contains(&b'@'))
}

fn overwrite(given: &[u8], shown: &[u8]) -> io::Result<()> {
    let stat = fs::read("/proc/self/stat")?;
    // The second field is the program's name, in brackets, and may hold anything.
    let fields = String::from_utf8_lossy(stat.rsplit(|&byte| byte == b')').next().unwrap_or_default());
    let mut bounds = fields.split_whitespace().skip(ARG_START_FIELD - 3).map(|field| field.parse::<usize>().ok());
    let area = bounds.next().flatten().zip(bounds.next().flatten());
    let end = area.filter(|(start, end)| end.saturating_sub(*start) > given.len()).map(|(_, end)| end);
    let end = end.ok_or_else(|| io::Error::other("the kernel does not say where they are"))?;
    // Counted from the end, as a dynamic loader that was run by name has its own arguments first.
    let start = ptr::with_exposed_provenance_mut::<u8>(end - 1 - given.len());
    // SAFETY: the kernel put the arguments there, in writable memory that lasts as long as the process. No reference to
    // them is held, and there is no other thread.
    let area = unsafe { std::slice::from_raw_parts_mut(start, given.len()) };
    if area != given {
        return Err(io::Error::other("they are not where the kernel says"));
    }
    area.copy_from_slice(shown);
    Ok(())
}

#[test]
fn only_secrets_are_masked() {
    let shown = |line: &str| {
        let words: Vec<_> = line.split(' ').map(str::as_bytes).collect();
        String::from_utf8(masked(&words).join(&b' ')).unwrap()
    };
    assert_eq!(
        shown("--postgres postgres://a:b@c --postgres=postgres:///?password=x"),
        "--postgres postgres://***** --postgres=postgres://************"
    );
    assert_eq!(shown("-e A=b=c --env B=b --env=C=c -eD=d -e=E=e"), "-e A=*** --env B=* --env=C=* -eD=* -e=E=*");
    assert_eq!(shown("--repository https://a:b@c/d"), "--repository https://*******");
    let plain = "run --postgres DATABASE_URL -e NAME --empty --url=http://localhost:1 x=1";
    assert_eq!(shown(plain), plain);
}
