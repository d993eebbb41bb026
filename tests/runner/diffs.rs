//! The diff is what the agent meant, whatever it told git, or the task fails and says why.

use fastrand::Rng;

use crate::support::*;

const POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:\
    4d7a214614ab2935c943f9e0ff69d22eadbb8f32b1258daaa5e2ca24d17e2393\nsize 12345\n";

struct Scene {
    app: App,
    machine: Machine,
    _runner: Process,
}

impl Scene {
    /// `origin` has folders, tracked files that are ignored, a file under LFS, and the submodule
    /// `lib`.
    async fn new() -> Self {
        let app = App::with_agent(json!({"max_attempts": 1})).await;
        let mut machine = Machine::new(&app)
            .await
            .with_script("check = 'never'", ". $SHARED/script");
        ["basename", "cp", "seq", "uname", "xargs"]
            .into_iter()
            .for_each(|tool| machine.install(tool));
        machine
            .git("init --quiet --initial-branch=main ../shared/lib")
            .await;
        for message in ["Old", "New"] {
            machine.write("shared/lib/code", message);
            machine.git("-C ../shared/lib add --all").await;
            machine
                .git(&format!(
                    "-C ../shared/lib commit --quiet --message={message}"
                ))
                .await;
        }
        for name in ["api/f", "api/g", "web/f", "web/deep/f", "dist/a.js", "top"] {
            machine.write(&format!("origin/{name}"), format!("This is {name}.\n"));
        }
        machine.write("origin/logo.png", POINTER);
        machine.write(
            "origin/.gitattributes",
            "*.png filter=lfs -text\n*.key filter=git-crypt\n",
        );
        let library = machine.path("shared/lib");
        let declared = format!(
            "[submodule \"lib\"]\npath = lib\nurl = {}\n",
            library.display()
        );
        machine.write("origin/.gitmodules", declared);
        machine.git("add --all").await;
        let old = machine.git("-C ../shared/lib rev-parse HEAD^").await;
        machine
            .git(&format!("update-index --add --cacheinfo 160000,{old},lib"))
            .await;
        machine.write("origin/.gitignore", "dist\n*.log\n");
        machine.git("add .gitignore").await;
        machine.git("commit --quiet --message=More").await;
        machine.base = machine.git("rev-parse HEAD").await;
        Self {
            _runner: machine.start(),
            app,
            machine,
        }
    }

    /// Has an agent run this script, and returns the finished task.
    async fn work(&self, script: &str) -> Value {
        let allowed = "git config --global protocol.file.allow always";
        self.machine
            .write("shared/script", format!("{allowed}\n{script}"));
        self.app
            .until_finished(&self.app.create(self.machine.workspace()).await)
            .await
    }

    /// Returns what plain git says that the task's diff changes.
    async fn changes(&self, task: &Value) -> String {
        assert_eq!(task["state"], "succeeded", "{}", task["reason"]);
        let Some(digest) = task["result"]["observed"]["diff"].get("digest") else {
            return String::new();
        };
        self.machine
            .write("changes.diff", self.app.download(digest).await.text);
        self.machine.git("read-tree HEAD").await;
        self.machine.git("apply --cached ../changes.diff").await;
        self.machine
            .git("diff --cached --name-status")
            .await
            .replace('\t', " ")
            .replace('\n', ", ")
    }
}

#[tokio::test]
async fn what_the_agent_told_git_counts() {
    let scene = Scene::new().await;
    for (script, changes) in [
        ("git sparse-checkout set api; echo new >> api/f", "M api/f"),
        (
            "git sparse-checkout set --sparse-index api; rm api/g; git commit -qam Own",
            "D api/g",
        ),
        ("git update-index --split-index; git rm -q top", "D top"),
        (
            "git update-index --skip-worktree top; rm top; echo new >> api/f",
            "M api/f",
        ),
        ("git mv dist/a.js dist/b.js", "R100 dist/a.js dist/b.js"),
        (
            "touch sample.log other.log; git add -f sample.log",
            "A sample.log",
        ),
        (
            "touch sample.log; git add -f sample.log; git commit -qm Own",
            "A sample.log",
        ),
        ("git rm -q --cached dist/a.js", "D dist/a.js"),
        ("echo notes >> .git/info/exclude; touch notes new", "A new"),
        (
            "git config core.filemode false; git update-index --chmod=+x top",
            "M top",
        ),
        (
            "git update-index --chmod=+x top; git commit -qm Own",
            "M top",
        ),
        (
            "git rm -q --cached top; echo top >> .gitignore",
            "M .gitignore, D top",
        ),
        (
            "git reset -q --hard HEAD^; git checkout -q HEAD@{1} -- .",
            "",
        ),
        (
            "git reset -q HEAD^; git checkout -q HEAD@{1} -- dist lib",
            "",
        ),
        (
            "echo new >> top; git commit -qam Own; git reset -q --hard HEAD^",
            "",
        ),
        ("git worktree add -q --detach .agent/old HEAD^", ""),
        (
            "git worktree add -q .agent/trial; echo other > .agent/trial/top; echo new >> top",
            "M top",
        ),
        (
            "git worktree add -q .agent/trial; echo new >> top; git add -A; git commit -qm Own",
            "M top",
        ),
        ("git clone -q . copy; echo new >> top", "M top"),
        ("git mv logo.png icon.png", "R100 logo.png icon.png"),
        ("git submodule -q update --init", ""),
        ("git rm -q lib", "M .gitmodules, D lib"),
        ("git reset -q HEAD^; git add -f dist", ""),
    ] {
        assert_eq!(
            scene.changes(&scene.work(script).await).await,
            changes,
            "{script}"
        );
    }
}

#[tokio::test]
async fn a_submodule_is_its_pointer() {
    let scene = Scene::new().await;
    let newest = scene.machine.git("-C ../shared/lib rev-parse HEAD").await;
    for (script, changes, path) in [
        (
            "git submodule -q add $SHARED/lib vendor/other",
            "M .gitmodules, A vendor/other",
            "vendor/other",
        ),
        (
            "git submodule -q update --init; git -C lib checkout -q origin/main",
            "M lib",
            "lib",
        ),
        (
            "git submodule -q update --init --remote; git commit -qam Own",
            "M lib",
            "lib",
        ),
        (
            &format!("git update-index --cacheinfo 160000,{newest},lib"),
            "M lib",
            "lib",
        ),
    ] {
        assert_eq!(
            scene.changes(&scene.work(script).await).await,
            changes,
            "{script}"
        );
        let staged = scene.machine.git(&format!("ls-files --stage {path}")).await;
        assert_eq!(staged, format!("160000 {newest} 0\t{path}"), "{script}");
    }
}

#[tokio::test]
async fn what_no_diff_can_hold_fails_the_task() {
    let scene = Scene::new().await;
    let two_sides = "git switch -qc side; echo a > top; git commit -qam A; git switch -qd HEAD^
        echo b > top; git commit -qam B";
    for (script, reason) in [
        (
            r"printf '\211PNG' > logo.png",
            "`logo.png` is kept in Git LFS",
        ),
        (
            r"printf '\211PNG' > new.png; git add -A; git commit -qm Own",
            "`new.png` is kept in Git LFS",
        ),
        (
            "echo plain > deploy.key",
            "`deploy.key` is encrypted by git-crypt",
        ),
        (
            "git submodule -q update --init; echo new > lib/code",
            "files have changed in the submodule `lib`",
        ),
        (
            "git submodule -q update --init; echo new > lib/code; git -C lib -c user.name=a -c user.email=a@b commit -qam Own; git -C lib tag v2",
            "`lib` is at a commit of the agent's own",
        ),
        (
            &format!("{two_sides}; git merge side; true"),
            "a conflict in `top`",
        ),
        (
            &format!("{two_sides}; git rebase side; true"),
            "a rebase unfinished",
        ),
        (
            "git switch -qc fix; echo a > top; git commit -qam A; git switch -qd HEAD^",
            "work is on the branch `fix`",
        ),
        (
            "git switch -qc fix; echo a > top; git commit -qam A; git switch -qd HEAD^; touch notes",
            "on the branch `fix`",
        ),
        (
            "git switch -qd; echo a > top; git commit -qam A; git checkout -q HEAD^",
            "which no branch has",
        ),
        (
            "echo a > top; git commit -qam A; git checkout -q HEAD~2",
            "an older commit checked out",
        ),
        ("echo a > top; git stash -q", "in the stash"),
        (
            "git worktree add -q dist/trial; echo a > dist/trial/top",
            "in the worktree `dist/trial`",
        ),
        (
            "git worktree add -qd $TMPDIR/trial; cd $TMPDIR/trial; echo a > top; git commit -qam A",
            "in the worktree",
        ),
        (
            "git clone -q . copy; echo a > copy/top",
            "in the clone `copy",
        ),
        (
            "git rm -q --cached top; git commit -qm Own",
            "took `top` out of git",
        ),
    ] {
        let task = scene.work(script).await;
        assert_eq!(task["state"], "failed", "{script}");
        assert_says(&task["reason"], &[reason]);
    }
}

#[tokio::test]
async fn a_guard_sees_every_file_or_the_task_fails() {
    let scene = Scene::new().await;
    let flow = "steps:
      fix: {kind: task, agent: worker, workspace: {repository: shop, commit: '{{ input.commit }}'}}
      guard: {kind: fail, needs: [fix], reason: Hands off, when: \"'zz/secret' in steps.fix.output.observed.diff.files\"}";
    for count in [301, 3_000] {
        let script = format!(
            "mkdir zz; touch zz/secret; seq -f 'a-rather-long-name-%g' {count} | xargs touch"
        );
        scene.machine.write("shared/script", script);
        let run = scene
            .app
            .begin(flow, json!({"commit": scene.machine.base}))
            .await;
        assert_says(
            &scene.app.until_ended(&run, "failed").await["reason"],
            &["Hands off"],
        );
        let task = scene.app.task(&scene.app.tasks_of(&run).await[0]).await;
        assert_eq!(
            task["result"]["observed"]["diff"]["files"]
                .as_array()
                .unwrap()
                .len(),
            count + 1
        );
        // An attempt has less room, and has the whole list or none.
        assert_eq!(
            task["latest_attempt"]["observed"]["diff"]["files"].is_null(),
            count == 3_000
        );
    }
    let task = scene
        .work(&format!(
            "seq -f '{}%g' 5000 | xargs touch",
            "x".repeat(230)
        ))
        .await;
    assert_says(
        &task["reason"],
        &["changes 5000 files, whose names do not fit"],
    );
}

/// Picks a random command. Any of them may fail, as an agent's commands do.
fn random_command(random: &mut Rng) -> String {
    let files = [
        "api/f",
        "api/g",
        "api/new",
        "web/f",
        "web/deep/f",
        "dist/a.js",
        "dist/b.js",
        "top",
        "new",
        "a.log",
        "api",
        "web/deep",
        "top/inner",
        "né w",
    ];
    let commands = [
        "echo $N >> $A",
        "echo $N >> $A",
        "rm -rf $A; mkdir -p $A; echo $N > $A/inner",
        "rm -rf $A",
        "mv $A $B",
        "chmod +x $A",
        "ln -s top $A",
        "git add $A",
        "git add -f $A",
        "git add -N $A",
        "git add -A",
        "git rm -rf $A",
        "git rm -r --cached $A",
        "git mv $A $B",
        "git commit -m $N",
        "git commit -am $N",
        "git commit --amend -am $N",
        "git reset",
        "git reset --soft HEAD^",
        "git reset --hard",
        "git checkout -- $A",
        "git checkout HEAD^ -- $A",
        "git revert --no-edit HEAD",
        "git switch -c branch-$N",
        "git stash; git stash pop",
        "git clean -fd",
        "git gc",
        "git sparse-checkout set api",
        "git sparse-checkout set --sparse-index web",
        "git sparse-checkout set --no-cone /top /dist",
        "git sparse-checkout disable",
        "git update-index --chmod=+x $A",
        "git update-index --skip-worktree $A",
        "git update-index --index-version 4",
        "git config core.filemode false",
        "git worktree add .agent/$N",
        "echo $A >> .gitignore",
        "echo $A >> .git/info/exclude",
    ];
    let mut file = || format!("'{}'", files[random.usize(..files.len())]);
    let first = file();
    let second = file();
    let command = commands[random.usize(..commands.len())];
    command
        .replace("$A", &first)
        .replace("$B", &second)
        .replace("$N", &random.u16(..).to_string())
}

#[tokio::test]
async fn random_git_commands_give_the_tree_that_plain_git_would_commit() {
    // This works on a copy of the index, so that the runner finds the folder as the commands left
    // it. Git would let a file's own mode undo `--chmod`, and the runner does not.
    const ASK_GIT: &str = r#"if [ -n "$(git ls-files --unmerged)" ]; then echo conflict; else
        cp .git/index .git/copy; export GIT_INDEX_FILE=.git/copy
        git -c core.quotepath=off ls-files --stage | sed -n 's/^100755 .*\t//p' > .git/executable
        git add --all --sparse -- . ':!.agent' >&2; git rm -rqf --cached --sparse --ignore-unmatch .agent >&2
        while read -r name; do git update-index --chmod=+x -- "$name" 2> /dev/null; done < .git/executable
        git write-tree; fi"#;
    /// Pairs each refusal with a command that must have run for the refusal to be right.
    const REFUSALS: [(&str, &str); 6] = [
        ("out of git", "git rm"),
        ("out of git", "git mv"),
        ("out of git", "git add"),
        ("in the stash", "git stash"),
        ("on the branch", "git switch"),
        ("an older commit", "git switch"),
    ];
    let scene = Scene::new().await;
    let base_tree = scene.machine.git("rev-parse HEAD^{tree}").await;
    let seeds = std::env::var("FENCEPOST_DIFF_SEEDS").map_or(16, |count| count.parse().unwrap());
    let mut trees = std::collections::BTreeSet::new();
    for seed in 0..seeds {
        let mut random = Rng::with_seed(seed);
        let commands = Vec::from_iter((0..14).map(|_| random_command(&mut random))).join("\n");
        let task = scene
            .work(&format!(
                "{{\n{commands}\n}} > /dev/null 2>&1\n{{ {ASK_GIT}; }} > $SHARED/tree"
            ))
            .await;
        let expected = scene.machine.read("shared/tree").trim().to_owned();
        let story = format!("seed {seed}: {}\n{commands}", task["reason"]);
        match task["reason"].as_str() {
            Some(reason) if expected == "conflict" => {
                assert!(reason.contains("a conflict in"), "{story}")
            }
            Some(reason) => {
                assert!(
                    REFUSALS
                        .iter()
                        .any(|(why, cause)| reason.contains(why) && commands.contains(cause)),
                    "{story}"
                )
            }
            None => {
                let tree = task["result"]["observed"]["diff"]["tree"]
                    .as_str()
                    .unwrap_or(&base_tree);
                assert_eq!(tree, expected, "{story}\n{}", scene.changes(&task).await);
                trees.insert(expected);
            }
        }
    }
    assert!(
        trees.len() as u64 > seeds / 2,
        "most scripts should give a diff"
    );
}
