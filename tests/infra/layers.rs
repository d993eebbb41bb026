//! Each top-level module of a crate imports only from those below it.

use std::fs;
use std::path::{Path, PathBuf};

/// The features from the bottom up. `domain`, `store` and `engine` each have some of them.
const FEATURES: &str = "infra access events usage approvals catalog tasks leases workflows decisions \
    repositories hooks forges schedules a2a subscriptions retention transfer apply monitoring engine";

const LAYERS: [(&str, &str); 5] = [
    (
        "runner",
        "infra discovery config sandbox trust journal log context git gateway checks model drivers runner attempt daemon trial",
    ),
    ("domain", FEATURES),
    ("store", FEATURES),
    ("engine", FEATURES),
    ("api", "http rest mcp a2a site"),
];

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|entry| rust_files(&entry.unwrap().path()))
            .collect(),
        Err(_) => Vec::from_iter(
            path.extension()
                .is_some_and(|ending| ending == "rs")
                .then(|| path.into()),
        ),
    }
}

/// Lists the first word of each path from the crate's root, also inside `crate::{…}`.
fn imported_modules(source: &str) -> Vec<&str> {
    fn first_word(text: &str) -> &str {
        text.trim_start()
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .next()
            .unwrap()
    }
    let paths = source
        .split("crate::")
        .skip(1)
        .flat_map(|rest| match rest.strip_prefix('{') {
            Some(list) => list.split(';').next().unwrap().split(',').collect(),
            None => vec![rest],
        });
    paths.map(first_word).collect()
}

fn upward_imports<'a>(layers: &str, module: &str, source: &'a str) -> Vec<&'a str> {
    let above: Vec<_> = layers
        .split(' ')
        .skip_while(|layer| *layer != module)
        .skip(1)
        .collect();
    imported_modules(source)
        .into_iter()
        .filter(|name| above.contains(name))
        .collect()
}

#[test]
fn no_module_imports_from_above() {
    let mut problems = Vec::new();
    for (name, layers) in LAYERS {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../{name}/src"));
        for file in rust_files(&root) {
            let within = file.strip_prefix(&root).unwrap();
            let module = within
                .iter()
                .next()
                .unwrap()
                .to_str()
                .unwrap()
                .trim_end_matches(".rs");
            if module != "lib" && layers.split(' ').all(|layer| layer != module) {
                problems.push(format!("{name}: `{module}` has no place among the layers"));
            }
            for import in upward_imports(layers, module, &fs::read_to_string(&file).unwrap()) {
                problems.push(format!("{name}: {} imports `{import}`", within.display()));
            }
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

#[test]
fn the_check_sees_each_way_to_write_an_import() {
    let source =
        "use crate::{infra, leases::logs};\nuse crate::access::Caller;\ncrate::hooks::route();";
    assert_eq!(
        upward_imports(FEATURES, "tasks", source),
        ["leases", "hooks"]
    );
}
