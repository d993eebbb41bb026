//! Each package, installed from a plain checkout and from its archive, runs the guide's first example.

use std::path::Path;

use nix::sys::signal::Signal;
use tempfile::TempDir;
use tokio::process::Command;

use super::scene::{ROOT, clean};
use crate::support::*;

const GUIDE: &str = include_str!("../../../docs/guides/write-a-worker.md");

/// It keeps the environment, which says where packages come from. Installing may take longer than a test's patience.
async fn shell(folder: &Path, script: &str) {
    let mut command = Command::new("bash");
    command
        .args(["-euo", "pipefail", "-c", script])
        .current_dir(folder)
        .env("ROOT", ROOT);
    let output = command.kill_on_drop(true).output().await.unwrap();
    let printed = [output.stdout, output.stderr].concat();
    assert!(
        output.status.success(),
        "{script}: {}",
        String::from_utf8_lossy(&printed)
    );
}

async fn each_install_runs_the_example(file: &str, program: &str, installs: [&str; 2]) {
    let app = App::start().await;
    app.agent("adder", json!({})).await;
    let folder = TempDir::new().unwrap();
    let example = GUIDE
        .split_once(&format!("file={file}\n"))
        .unwrap()
        .1
        .split_once("```")
        .unwrap()
        .0;
    std::fs::write(folder.path().join(file), example).unwrap();
    let checkout = r#"git -C "$ROOT" ls-files -z --cached --others --exclude-standard sdk | tar -c --ignore-failed-read -C "$ROOT" --null -T - | tar -x"#;
    shell(folder.path(), checkout).await;
    for install in installs {
        shell(folder.path(), install).await;
        let mut command = clean(program, &app.url, app.token.as_ref().unwrap());
        let mut worker = Process::start(command.arg(file).current_dir(&folder));
        let task = app
            .create(json!({"agent": "adder", "input": {"n": 1}}))
            .await;
        assert_eq!(app.until_finished(&task).await["result"], json!({"n": 2}));
        worker.stop(Signal::SIGTERM).await.ok();
    }
}

#[tokio::test]
async fn the_python_package() {
    // Without the checkout, only what the wheel holds can be imported.
    let installs = [
        "python3 -m venv --without-pip venv; pip --python venv/bin/python install --no-compile ./sdk/python",
        "pip wheel --no-deps ./sdk/python; rm -r sdk
         pip --python venv/bin/python install --no-deps --force-reinstall fencepost-*.whl
         test -e venv/lib/*/site-packages/fencepost/py.typed",
    ];
    each_install_runs_the_example("worker.py", "venv/bin/python", installs).await;
}

#[tokio::test]
async fn the_typescript_package() {
    let installs = [
        r#"echo '{"type": "module"}' > package.json; npm install --no-audit --no-fund ./sdk/typescript"#,
        r#"npm pack ./sdk/typescript; rm -r sdk node_modules package-lock.json; echo '{"type": "module"}' > package.json
           npm install --no-audit --no-fund ./fencepost-*.tgz
           tools="$ROOT/sdk/typescript/node_modules"; cp worker.mjs worker.ts
           "$tools/.bin/tsc" --noEmit --strict --module nodenext --target es2022 --typeRoots "$tools/@types" --types node worker.ts"#,
    ];
    each_install_runs_the_example("worker.mjs", "node", installs).await;
}
