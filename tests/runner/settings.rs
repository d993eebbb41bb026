//! The runner's file.

use crate::support::*;

#[tokio::test]
async fn a_mistake_is_named_before_any_task_is_taken() {
    let app = App::with_agent(json!({})).await;
    let (machine, task) = (Machine::new(&app).await, app.create(json!({})).await);
    let command = "driver = 'command'\ncommand = ['cat']";
    for (own, agent, phrases) in [
        ("concurency = 2", command.into(), ["concurency", "did you mean `concurrency`"]),
        ("concurrency = 0", command.into(), ["runner.toml", "concurrency"]),
        ("", "command = ['cat']".into(), ["agents.worker.driver", "is needed"]),
        ("", "driver = 'cladue'".into(), ["agents.worker.driver", "`claude`"]),
        ("", "driver = 'claude'".into(), ["`claude`", "was not found"]),
        ("", "driver = 'command'\ncommand = ['make test']".into(), ["agents.worker.command", "no shell"]),
        ("", format!("{command}\nrepositories = ['shoq']"), ["agents.worker.repositories", "`shop`"]),
        ("", format!("{command}\npass_env = ['FENCEPOST_TOKEN']"), ["pass_env", "never given"]),
        ("", format!("{command}\nsecret_env = ['API_KEY']"), ["API_KEY", "not set"]),
        ("", format!("{command}\ncredential = {{ token_file = 'token' }}"), ["credential", "no setting"]),
        (
            "",
            format!("{command}\n[agents.p]\ndriver = 'publish'\nrepositories = ['shop']"),
            ["agents.p.branches", "push"],
        ),
    ] {
        let agent: String = agent;
        machine.configure(own, &agent);
        run(&mut machine.runner()).await.fails(2, &phrases);
    }
    machine.configure("", &format!("{command}\nrepositories = ['shop']"));
    std::fs::remove_file(machine.path("bin/check")).unwrap();
    run(&mut machine.runner()).await.fails(2, &["check: the command `check` was not found"]);
    assert_eq!(app.task(&task).await, task);
}
