//! The one template language: MiniJinja, with bounded work and output.

mod json;

use std::sync::LazyLock;
use std::{fmt, io};

use fencepost_wire::{Json, limits};
pub use json::value_of;
/// What a template sees.
pub use minijinja::Value as Context;
use minijinja::machinery::{self, Instruction};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{Environment, ErrorKind, Expression, Template, UndefinedBehavior, Value};

const FUEL: u64 = 100_000;

/// Why a template is invalid or could not be rendered.
pub type Result<T> = std::result::Result<T, String>;

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_fuel(Some(FUEL));
    // A misspelt name fails instead of printing nothing, and `{% if name %}` still works.
    environment.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    // Names the undefined variable in errors. Only `Display` is used, which prints no values.
    environment.set_debug(true);
    environment.set_formatter(|output, _, value| Ok(write!(output, "{}", Printed(value))?));
    let syntax = SyntaxConfig::builder().keep_trailing_newline(true).build();
    environment.set_syntax(syntax.expect("the default delimiters are valid"));
    environment
});

/// For keys, where a null printed as nothing would give unrelated tasks the same key.
static WITHOUT_NULLS: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = ENVIRONMENT.clone();
    environment.set_formatter(|output, _, value| {
        if value.is_none() {
            return Err(minijinja::Error::new(ErrorKind::InvalidOperation, "a part of the key is null"));
        }
        Ok(write!(output, "{}", Printed(value))?)
    });
    environment
});

/// A condition meets payloads of every shape, so what is missing from one is false, and no error.
static CONDITIONS: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = ENVIRONMENT.clone();
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment
});

pub fn is_literal(source: &str) -> bool {
    !["{{", "{%", "{#"].iter().any(|opener| source.contains(opener))
}

/// Checks the syntax, and that the template uses no variable but `variables`.
pub fn check(source: &str, variables: &[&str]) -> Result<()> {
    let template = ENVIRONMENT.template_from_str(source).map_err(describe)?;
    let known =
        |name: &str| variables.contains(&name) || ENVIRONMENT.globals().any(|(global, _)| global == name);
    check_filters_and_tests(&template)?;
    match template.undeclared_variables(false).into_iter().filter(|name| !known(name)).min() {
        Some(name) => Err(format!("unknown variable `{name}`; templates here see {}", variables.join(", "))),
        None => Ok(()),
    }
}

/// MiniJinja itself would look for them only when it reaches them.
fn check_filters_and_tests(template: &Template<'_, '_>) -> Result<()> {
    let (instructions, mut state) =
        (&machinery::get_compiled_template(template).instructions, ENVIRONMENT.empty_state());
    (0..).map_while(|place| instructions.get(place)).try_for_each(|instruction| {
        let (kind, name, error) = match instruction {
            Instruction::ApplyFilter(name, ..) => ("filter", name, state.apply_filter(name, &[]).err()),
            Instruction::PerformTest(name, ..) => ("test", name, state.perform_test(name, &[]).err()),
            _ => return Ok(()),
        };
        match error.map(|error| error.kind()) {
            Some(ErrorKind::UnknownFilter | ErrorKind::UnknownTest) => {
                Err(format!("unknown {kind} `{name}`"))
            }
            _ => Ok(()),
        }
    })
}

pub fn check_condition(source: &str, variables: &[&str]) -> Result<()> {
    CONDITIONS.compile_expression(bare(source)).map_err(describe)?;
    check(&braced(source), variables)
}

pub fn holds(source: &str, context: &Value) -> Result<bool> {
    let expression = CONDITIONS.compile_expression(bare(source)).map_err(describe)?;
    Ok(expression.eval(context.clone()).map_err(describe)?.is_true())
}

/// A condition may be written with braces or without.
fn bare(condition: &str) -> &str {
    lone_expression(condition.trim()).map_or(condition, |(inner, _)| inner)
}

/// The variables that a template reads, each with the fields that it names, such as `steps.fix.output`.
pub fn reads(source: &str) -> Vec<String> {
    let template = ENVIRONMENT.template_from_str(source);
    let mut all =
        template.map(|template| Vec::from_iter(template.undeclared_variables(true))).unwrap_or_default();
    // The compiler stops at a subscript, even a constant one such as `steps['a-b'].output`.
    for variable in all.clone().iter().filter(|path| !path.contains('.')) {
        all.extend(source.split(&format!("{variable}[")).skip(1).filter_map(|rest| {
            let quote = rest.chars().next().filter(|c| ['"', '\''].contains(c))?;
            let (key, rest) = rest[1..].split_once(quote)?;
            let fields =
                rest.strip_prefix(']')?.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c)).next()?;
            Some(format!("{variable}.{key}{fields}"))
        }));
    }
    all.sort();
    all
}

/// An expression as a template, whether it was written with braces or without.
pub fn braced(expression: &str) -> String {
    format!("{{{{ {} }}}}", bare(expression))
}

/// The strings in a JSON value that are templates.
pub fn within(source: &Json) -> Vec<String> {
    let mut found = Vec::new();
    let _ = json::map_strings(source, &mut Output::new(usize::MAX), &mut |text, _| {
        found.push(text.into());
        Ok(())
    });
    found
}

/// Checks every string in a JSON value.
pub fn check_json(source: &Json, variables: &[&str]) -> Result<()> {
    json::map_strings(source, &mut Output::new(usize::MAX), &mut |text, _| check(text, variables))
}

/// Renders text. It is `None` when the template is exactly one expression whose value is null.
pub fn text(source: &str, context: &Value, max_bytes: usize) -> Result<Option<String>> {
    text_in(&ENVIRONMENT, source, context, max_bytes)
}

/// The same, but null is an error where it is only a part of the text.
pub fn key(source: &str, context: &Value, max_bytes: usize) -> Result<Option<String>> {
    text_in(&WITHOUT_NULLS, source, context, max_bytes)
}

fn text_in(
    environment: &Environment<'_>,
    source: &str,
    context: &Value,
    max_bytes: usize,
) -> Result<Option<String>> {
    let mut output = Output::new(max_bytes);
    match lone_value(source, context)? {
        Some(value) if value.is_none() => return Ok(None),
        Some(value) => output.push_display(&Printed(&value))?,
        None => render(environment, source, context, &mut output)?,
    }
    Ok(Some(output.into_text()))
}

/// Renders every string in a JSON value. One that is exactly one expression keeps the type of its value.
pub fn json(source: &Json, context: &Value, max_bytes: usize) -> Result<Json> {
    let mut output = Output::new(max_bytes);
    json::map_strings(source, &mut output, &mut |source, output| match lone_value(source, context)? {
        Some(value) => json::write(&value, output, limits::JSON_DEPTH),
        None => {
            let mut text = Output::new(max_bytes);
            render(&ENVIRONMENT, source, context, &mut text)?;
            output.push(Json::of(&text.into_text()).as_str())
        }
    })?;
    Json::parse(output.into_text()).map_err(|error| error.to_string())
}

fn render(environment: &Environment<'_>, source: &str, context: &Value, output: &mut Output) -> Result<()> {
    let template = environment.template_from_str(source).map_err(describe)?;
    let rendered = template.render_captured_to(context.clone(), &mut *output).map(drop);
    rendered.map_err(|error| if output.overflowed { output.overflow() } else { describe(error) })
}

fn lone_value(source: &str, context: &Value) -> Result<Option<Value>> {
    let Some((text, expression)) = lone_expression(source) else { return Ok(None) };
    match expression.eval(context.clone()).map_err(describe)? {
        value if value.is_undefined() => Err(format!("`{}` is undefined", text.trim())),
        value => Ok(Some(value)),
    }
}

fn lone_expression(source: &str) -> Option<(&str, Expression<'_, '_>)> {
    let inner = source.strip_prefix("{{")?.strip_suffix("}}")?;
    // A dash next to a delimiter trims whitespace, and is not a minus sign.
    let inner = inner.strip_prefix('-').unwrap_or(inner);
    let inner = inner.strip_suffix('-').unwrap_or(inner);
    Some((inner, ENVIRONMENT.compile_expression(inner).ok()?))
}

fn describe(error: minijinja::Error) -> String {
    match error.detail() {
        Some(detail) => format!("{}: {detail}", error.kind()),
        None => error.kind().to_string(),
    }
}

/// Prints null as nothing and booleans as JSON does, where Jinja would print `None` and `True`.
struct Printed<'a>(&'a Value);

impl fmt::Display for Printed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.kind() {
            ValueKind::None => Ok(()),
            ValueKind::Bool => self.0.is_true().fmt(f),
            _ => self.0.fmt(f),
        }
    }
}

/// A buffer that refuses to grow past its limit.
struct Output {
    bytes: Vec<u8>,
    max_bytes: usize,
    overflowed: bool,
}

impl Output {
    fn new(max_bytes: usize) -> Self {
        Self { bytes: Vec::new(), max_bytes, overflowed: false }
    }

    fn push(&mut self, text: &str) -> Result<()> {
        self.push_display(&text)
    }

    fn push_display(&mut self, value: &dyn fmt::Display) -> Result<()> {
        io::Write::write_fmt(self, format_args!("{value}")).map_err(|_| self.overflow())
    }

    fn overflow(&self) -> String {
        format!("the rendered value is over the limit of {}", limits::describe(self.max_bytes))
    }

    fn into_text(self) -> String {
        String::from_utf8(self.bytes).expect("only whole strings are written")
    }
}

impl io::Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() > self.max_bytes - self.bytes.len() {
            self.overflowed = true;
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use minijinja::context;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const BODY: &str = r#"{"big": 340282366920938463463374607431768211457, "n": 18446744073709551617, "x": 0.5,
        "pi": 3.14159265358979323846, "deep": {"b": 1.10, "a": "\u0000"}, "list": [1, {"k": null}], "t": "{{ 1 }}"}"#;

    fn body() -> Value {
        context! { body => value_of(&Json::parse(BODY.into()).unwrap()) }
    }

    fn as_json(template: &str) -> Result<String> {
        json(&Json::parse(template.into()).unwrap(), &body(), 1024).map(|json| json.as_str().into())
    }

    fn as_text(template: &str) -> Result<Option<String>> {
        text(template, &body(), 1024)
    }

    #[test]
    fn a_lone_expression_keeps_its_type_and_digits() {
        for (template, expected) in [
            (r#""{{ body.big }}""#, "340282366920938463463374607431768211457"),
            (r#""{{ body.n + 1 }}""#, "18446744073709551618"),
            (r#""{{ body.pi }}""#, "3.14159265358979323846"),
            (r#""{{- body.x * 3 -}}""#, "1.5"),
            (r#""{{ body.deep }}""#, r#"{"b": 1.10, "a": "\u0000"}"#),
            (r#""{{ {'a': {'b': body.list}} }}""#, r#"{"a":{"b":[1, {"k": null}]}}"#),
            (r#""{{ body.x }}{{ body.list[0] }}""#, r#""0.51""#),
            (
                r#"{"z": [1.50, "{{ body.list[1].k }}"], "a": "n={{ body.n }}"}"#,
                r#"{"z": [1.50, null], "a": "n=18446744073709551617"}"#,
            ),
        ] {
            assert_eq!(as_json(template).as_deref(), Ok(expected), "{template}");
        }
    }

    #[test]
    fn a_payloads_text_is_not_rendered_again() {
        assert_eq!(as_text("<{{ body.t }}>\n"), Ok(Some("<{{ 1 }}>\n".into())));
        assert_eq!(as_json(r#""{{ body.t }}""#).unwrap(), r#""{{ 1 }}""#);
    }

    #[test]
    fn a_missing_value_is_an_error_that_names_it() {
        for template in ["{{ body.nope }}", "a {{ body.nope }}", "{{ body.nope.deeper }}"] {
            assert!(as_text(template).unwrap_err().contains("nope"), "{:?}", as_text(template));
        }
        assert_eq!(as_text("{{ body.nope | default('x') }}"), Ok(Some("x".into())));
        assert_eq!(as_text("{{ (body.nope or {}).deeper | default('x') }}"), Ok(Some("x".into())));
        assert_eq!(as_text("{{ body.list[1].k }}"), Ok(None));
        assert_eq!(as_text("<{{ body.list[1].k }}> {{ body.x > 0 }}"), Ok(Some("<> true".into())));
    }

    #[test]
    fn work_and_output_are_bounded() {
        let spin = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
        assert!(as_text(spin).unwrap_err().contains("fuel"));
        for template in ["{{ 'a' * 2000 }}", "b{{ 'a' * 2000 }}"] {
            assert!(as_text(template).unwrap_err().contains("1 KiB"));
        }
        assert!(as_json(r#""{{ range(9999) }}""#).unwrap_err().contains("1 KiB"));
    }

    #[test]
    fn check_finds_bad_syntax_and_unknown_variables() {
        assert!(check("{{ body.a", &["body"]).unwrap_err().contains("syntax"));
        assert!(check("{{ payload.a }}", &["body"]).unwrap_err().contains("`payload`"));
        assert_eq!(
            check("{% if false %}{{ body | uper }}{% endif %}", &["body"]),
            Err("unknown filter `uper`".into())
        );
        assert_eq!(check_condition("body is strng", &["body"]), Err("unknown test `strng`".into()));
        assert_eq!(check("{% for i in range(2) %}{{ body[i] }}{% endfor %}", &["body"]), Ok(()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), cases: 2_000, ..Default::default() })]

        #[test]
        fn text_and_json_agree_on_any_template(inner in r"(\{\{|\}\}|\{%|%\}|[-{}' ~.\[\]]|body|list|t|0){0,9}") {
            let source = format!("{{{{{inner}}}}}");
            if let Ok(rendered) = as_json(Json::of(&source).as_str()) {
                let printed = as_text(&source).unwrap();
                if let Ok(string) = serde_json::from_str::<String>(&rendered) {
                    prop_assert_eq!(printed, Some(string));
                }
            }
        }
    }
}
