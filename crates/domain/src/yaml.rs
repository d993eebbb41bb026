//! YAML as people write it.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;
use serde_saphyr::granit_parser::{Event, Parser};

/// `no` and `007` stay text, and an error quotes nothing, since a line may hold a secret.
pub fn parse(text: &str) -> Result<Value, String> {
    if let Some(line) = first_tag(text) {
        return Err(format!(
            "line {line}: a value that starts with `!` is a tag in YAML; put it in quotes, and in a condition write `not`"
        ));
    }
    let options = serde_saphyr::options! { strict_booleans: true, leading_zero_numbers_as_strings: true, with_snippet: false };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let line = error
            .location()
            .and_then(|location| text.lines().nth((location.line() as usize).checked_sub(1)?));
        let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let hint = match line.unwrap_or_default() {
            _ if message.contains("uplicate") || message.contains("documents") => "",
            line if line.contains("{{") => "; put the template in quotes",
            line if line.contains("${") => "; put the variable in quotes",
            line if line.contains("cron:") || line.contains('*') || line.matches(": ").count() > 1 => {
                "; put the value in quotes"
            }
            _ => "",
        };
        format!("{message}{hint}{}", invisible_trouble(text))
    })
}

/// A tag is dropped without a word, which would turn `! ready` into `ready`.
fn first_tag(text: &str) -> Option<usize> {
    let mut events = Parser::new_from_str(text).map_while(Result::ok);
    let (_, span) = events.find(|(event, _)| event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()))?;
    Some(span.start.line())
}

/// The keys that have nothing after them, as against `null`, each with its line.
pub fn blank_keys(text: &str) -> Vec<(String, usize)> {
    let events = Vec::from_iter(Parser::new_from_str(text).map_while(Result::ok));
    let blank = events.array_windows().filter_map(|pair| match pair {
        // The parser puts in a `~` where there is nothing.
        [(Event::Scalar { value: key, .. }, place), (Event::Scalar { value, .. }, written)]
            if value == "~" && !written.slice(text)?.contains('~') =>
        {
            Some((key.to_string(), place.start.line()))
        }
        _ => None,
    });
    blank.collect()
}

/// A hint to add to a syntax error, for a cause that cannot be seen in an editor.
pub fn invisible_trouble(text: &str) -> String {
    let line = text.lines().position(|line| line.contains('\u{a0}'));
    line.map(|line| format!("; line {} has a no-break space, which is not a space here", line + 1))
        .unwrap_or_default()
}

/// The line of a path such as `steps.fix.needs[0]`, or of as much of it as is there.
pub fn line_of(text: &str, path: &str) -> Option<u64> {
    let keys = Vec::from_iter(path.split('.').filter_map(|key| key.split(['[', ' ']).next()));
    let mut line = None;
    // An error only says that the path leads into something other than a map.
    let _ = serde_saphyr::with_deserializer_from_str(text, |reader| {
        Seek { keys: &keys, line: &mut line }.deserialize(reader)
    });
    line
}

struct Seek<'a> {
    keys: &'a [&'a str],
    line: &'a mut Option<u64>,
}

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            if let Some((_, keys)) = self.keys.split_first().filter(|(first, _)| **first == key.value) {
                *self.line = Some(key.referenced.line());
                return map.next_value_seed(Seek { keys, line: self.line });
            }
            map.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}
