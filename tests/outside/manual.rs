//! The manual's commands, run as they are printed.

use tokio::process::Command;

/// The script has deadlines of its own.
#[tokio::test]
async fn every_page_runs_and_its_links_lead_somewhere() {
    let mut command = Command::new("python3");
    command
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
        .args(["tests/outside/manual.py", env!("CARGO_BIN_EXE_fencepost")]);
    let output = command.kill_on_drop(true).output().await.unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}
