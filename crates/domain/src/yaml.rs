//! YAML as people write it.

use serde_json::Value;

/// `no` and `007` stay text, and an error quotes nothing, since a line may hold a secret.
pub fn parse(text: &str) -> Result<Value, String> {
    let options = serde_saphyr::options! { strict_booleans: true, leading_zero_numbers_as_strings: true, with_snippet: false };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let line = error
            .location()
            .and_then(|location| text.lines().nth((location.line() as usize).checked_sub(1)?));
        let hint = match line.unwrap_or_default() {
            line if line.contains("{{") => "; put the template in quotes",
            line if line.contains("${") => "; put the variable in quotes",
            line if line.contains("cron:") || line.contains('*') || line.matches(": ").count() > 1 => {
                "; put the value in quotes"
            }
            _ => "",
        };
        format!(
            "{}{hint}{}",
            error.render_with_formatter(&serde_saphyr::UserMessageFormatter),
            invisible_trouble(text)
        )
    })
}

/// A hint to add to a syntax error, for a cause that cannot be seen in an editor.
pub fn invisible_trouble(text: &str) -> String {
    let line = text.lines().position(|line| line.contains('\u{a0}'));
    line.map(|line| format!("; line {} has a no-break space, which is not a space here", line + 1))
        .unwrap_or_default()
}
