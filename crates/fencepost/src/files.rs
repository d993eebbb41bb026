//! Reads the files that people write.

use std::io::Read;
use std::path::Path;

use anyhow::Result;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::misuse;

/// The bytes of a file, or of standard input for `-`.
pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = match path.to_str() {
        Some("-") => std::io::stdin().read_to_end(&mut bytes).map(|_| bytes),
        _ => std::fs::read(path),
    };
    read.map_err(|error| misuse(format!("cannot read {}: {error}", path.display())))
}

/// Text as editors save it: UTF-8, or UTF-16 with its byte-order mark, and with any line ending.
pub fn read_text(path: &Path) -> Result<String> {
    let text = decode(&read_bytes(path)?).map_err(|why| misuse(format!("{}: {why}", path.display())))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16(&units).map_err(|_| "the text is broken UTF-16; save it as UTF-8".to_owned())
    };
    match bytes {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ => {
            let valid = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid());
            match valid.find('\0').or((valid.len() < bytes.len()).then_some(valid.len())) {
                Some(offset) => {
                    Err(format!("line {} is not UTF-8; save the file as UTF-8", line_at(valid, offset)))
                }
                None => Ok(valid.into()),
            }
        }
    }
}

/// The number of the line that a byte is on, from 1.
pub fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

/// A hint to add to a syntax error, for a cause that cannot be seen in an editor.
pub fn invisible_trouble(text: &str) -> String {
    let hint =
        |offset| format!("; line {} has a no-break space, which is not a space here", line_at(text, offset));
    text.find('\u{a0}').map(hint).unwrap_or_default()
}

/// The usual soft limit of 1,024 files is a few hundred long polls. If it cannot be raised, it has to do.
pub fn allow_many_open() {
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(soft, hard)| setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(65_536)), hard));
}
