//! Expands or refuses shell syntax in the runner file, since no shell reads that file.

use std::env;
use std::path::{Path, PathBuf};

const SHELL_OPERATORS: [&str; 9] = ["&&", "||", "|", ">", ">>", "<", "2>&1", "&", ";"];
/// The dynamic linker expands these variables itself.
const LINKER_TOKENS: [&str; 3] = ["ORIGIN", "LIB", "PLATFORM"];

/// Makes a path from a settings file absolute. The path may start with `~`, or be relative to
/// `base`.
pub fn resolve(key: &str, path: &mut PathBuf, base: &Path) -> Result<(), String> {
    let text = path.to_string_lossy();
    // A file may really have `$` or `~` in its name, so those are allowed if the file exists.
    let is_there = base.join(&path).exists();
    if text.is_empty() {
        return Err(format!("{key}: must not be empty"));
    } else if has_variable(&text) && !is_there {
        return Err(format!(
            "{key}: variables are not expanded; write the path out, or start it with `~/`"
        ));
    } else if text.starts_with('~') && !path.starts_with("~") && !is_there {
        return Err(format!(
            "{key}: only `~/` is expanded; write another user's folder out"
        ));
    }
    let whole: PathBuf = match path.strip_prefix("~") {
        Ok(rest) => home(key)?.join(rest),
        Err(_) => base.join(&path).components().collect(),
    };
    if text.contains(['*', '?', '[', '{']) && !whole.exists() {
        return Err(format!(
            "{key}: patterns such as `*.pem` are not expanded; name the folder, or each file"
        ));
    }
    *path = whole;
    Ok(())
}

pub(super) fn resolve_text(key: &str, text: &mut String, base: &Path) -> Result<(), String> {
    let mut path = PathBuf::from(&text);
    resolve(key, &mut path, base)?;
    *text = path.to_string_lossy().into();
    Ok(())
}

/// Resolves a command's program if it is a path, and leaves a bare name to `PATH`.
pub(super) fn resolve_program(
    key: &str,
    command: &mut [String],
    base: &Path,
) -> Result<(), String> {
    match command.first_mut().filter(|program| program.contains('/')) {
        Some(program) => resolve_text(key, program, base),
        None => Ok(()),
    }
}

/// Checks a program and its arguments, and expands a leading `~/` in each.
pub(super) fn read_command(key: &str, command: &mut [String]) -> Result<(), String> {
    let with_shell = "to use a shell, write [\"sh\", \"-c\", \"…\"]";
    match &*command {
        [] => {
            return Err(format!(
                "{key}: name a program and its arguments, such as [\"make\", \"test\"]"
            ));
        }
        [line]
            if line
                .split('/')
                .next()
                .is_some_and(|first| first.contains(' ')) =>
        {
            return Err(format!(
                "{key}: no shell splits it; give each argument as an item of its own"
            ));
        }
        [first, ..]
            if first
                .split(' ')
                .any(|word| SHELL_OPERATORS.contains(&word) || word.ends_with(';')) =>
        {
            return Err(format!("{key}: no shell reads it; {with_shell}"));
        }
        [first, ..]
            if first
                .split('/')
                .next()
                .is_some_and(|first| first.contains('=')) =>
        {
            return Err(format!(
                "{key}: no shell reads it; set variables in the agent's `env`"
            ));
        }
        _ => {}
    }
    // The words after a shell's `-c` are left for that shell to read.
    let script = command
        .iter()
        .position(|word| word.starts_with('-') && !word.starts_with("--") && word.ends_with('c'));
    let own_words = script.unwrap_or(command.len());
    if command.iter().any(|word| word.contains('\0')) {
        return Err(format!("{key}: must not contain a NUL character"));
    }
    let ends_an_exec = command.iter().any(|word| word.starts_with("-exec"));
    for word in &mut command[..own_words] {
        if SHELL_OPERATORS.contains(&word.as_str()) && !(word == ";" && ends_an_exec) {
            return Err(format!("{key}: no shell reads `{word}`; {with_shell}"));
        } else if has_variable(word)
            && !word.contains(' ')
            && (word.starts_with('$') || !word.contains("$("))
        {
            return Err(format!(
                "{key}: variables such as `{word}` are not expanded; {with_shell}"
            ));
        }
        *word = expand_home(key, word)?;
    }
    Ok(())
}

/// Expands a leading `~/` in a variable's value, or in each part of a list such as `PATH`.
pub(super) fn read_value(key: &str, value: &mut String) -> Result<(), String> {
    if has_variable(value) {
        return Err(format!(
            "{key}: variables are not expanded; write the value out, or set it for the runner and name it in `pass_env` or `secret_env`"
        ));
    }
    let parts: Vec<_> = value
        .split(':')
        .map(|part| expand_home(key, part))
        .collect::<Result<_, _>>()?;
    *value = parts.join(":");
    Ok(())
}

fn expand_home(key: &str, text: &str) -> Result<String, String> {
    match text
        .strip_prefix('~')
        .filter(|rest| rest.is_empty() || rest.starts_with('/'))
    {
        Some(rest) => Ok(format!("{}{rest}", home(key)?.display())),
        None => Ok(text.into()),
    }
}

fn home(key: &str) -> Result<PathBuf, String> {
    env::home_dir().ok_or(format!("{key}: HOME is not set, so `~` means nothing"))
}

/// Whether the text seems to refer to a shell variable. The `$` in `pa$sword` is only a character,
/// unless the runner has a variable named `sword`.
fn has_variable(text: &str) -> bool {
    text.split('$').skip(1).any(|rest| {
        let mut words = rest
            .trim_start_matches('{')
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let name = words
            .next()
            .filter(|name| name.starts_with(|c: char| !c.is_ascii_digit()));
        let is_meant = |name: &str| {
            rest.starts_with('{') || name == name.to_uppercase() || env::var_os(name).is_some()
        };
        rest.starts_with('(')
            || name.is_some_and(|name| is_meant(name) && !LINKER_TOKENS.contains(&name))
    })
}
