//! The diff between a commit and an agent's folder. Whatever git would pass over in silence is taken in, or refused.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tokio::task::block_in_place;

use super::checkout::BASE_LINE;
use super::{Git, Source, output, text};
use crate::config::Driver;
use crate::files;
use crate::process::Launch;
use crate::report::Failure;

impl Source<'_> {
    /// Ignored files aside. The folder's own `.git` is the agent's, and is not used.
    pub async fn diff_of(&self, folder: PathBuf) -> Result<Option<Vec<u8>>, Failure> {
        let taken = self.take_diff(&folder).await;
        let patch = taken
            .map_err(|why| Failure { reason: format!("cannot take the diff: {}", why.reason), ..why })?;
        Ok((!patch.is_empty())
            .then(|| [format!("{BASE_LINE}{}\n\n", self.commit).as_bytes(), &patch].concat()))
    }

    async fn take_diff(&self, folder: &Path) -> Result<Vec<u8>, Failure> {
        block_in_place(|| files::open_up(folder)).map_err(files::failure("read", folder))?;
        let git = self.borrow(self.run.empty_folder("snapshot")?, folder.into()).await?;
        // Otherwise `.gitattributes` could pass text off as binary, which nobody can review.
        files::write(&files::make_folder(git.git_dir.join("info"))?.join("attributes"), b"* !diff\n")?;
        git.check_submodules(folder).await?;
        git.flatten_repositories(folder).await?;
        git.text(&["add", "--all"]).await?;
        if self.run.settings().is_ok_and(|agent| agent.driver() == Driver::Acp) {
            git.restore_agent_settings(&self.commit).await?;
        }
        git.restore_untouched(&self.commit).await?;
        let tree = git.housekeep(&["write-tree"]).await?;
        let flags = [
            "diff-tree",
            "--patch",
            "--binary",
            "--full-index",
            "--find-renames",
            "--ignore-submodules=none",
        ];
        Ok(output(git.launch(&[&flags[..], &[&self.commit, &tree]].concat()), &[]).await?)
    }
}

async fn records(launch: Launch) -> Result<Vec<Vec<u8>>, String> {
    let listed = output(launch, &[]).await?;
    Ok(listed.split(|byte| *byte == 0).filter(|record| !record.is_empty()).map(Vec::from).collect())
}

impl Git<'_> {
    async fn check_submodules(&self, folder: &Path) -> Result<(), Failure> {
        for entry in records(self.launch_housekeeping(&["ls-files", "--stage", "-z"]))
            .await?
            .iter()
            .filter(|entry| entry.starts_with(b"160000"))
        {
            let name = entry.splitn(2, |byte| *byte == b'\t').last().unwrap_or_default();
            let path = folder.join(OsStr::from_bytes(name));
            if path.join(".git").exists() {
                self.run
                    .log
                    .note(&format!("Files in the submodule `{}` are no part of the diff", text(name)));
            } else if fs::read_dir(path).is_ok_and(|mut files| files.next().is_some()) {
                return Err(Failure::for_good(format!(
                    "there are new files in the submodule `{}`, which no diff can hold",
                    text(name)
                )));
            }
        }
        Ok(())
    }

    /// Scaffolding tools run `git init`. Git would record such a folder as a commit that nobody has, and not its files.
    async fn flatten_repositories(&self, folder: &Path) -> Result<(), String> {
        loop {
            let mut nested =
                records(self.launch(&["ls-files", "--others", "--exclude-standard", "-z"])).await?;
            nested.retain(|name| name.ends_with(b"/"));
            if nested.is_empty() {
                return Ok(());
            }
            for name in nested {
                let own = folder.join(OsStr::from_bytes(&name)).join(".git");
                let aside = self.git_dir.join(uuid::Uuid::new_v4().to_string());
                fs::rename(&own, aside).map_err(files::failure("move", &own))?;
            }
        }
    }

    /// Git mends the line ends of files that were committed against their attributes, even if nobody touched them.
    async fn restore_untouched(&self, commit: &str) -> Result<(), String> {
        let changes =
            records(self.launch_housekeeping(&["diff-index", "--cached", "--diff-filter=M", "-z", commit]))
                .await?;
        let (mut paths, mut entries) = (Vec::new(), Vec::new());
        for [change, path] in changes.as_chunks().0 {
            let change = text(change);
            let [mode, new_mode, blob, ..] = Vec::from_iter(change.trim_start_matches(':').split(' '))[..]
            else {
                continue;
            };
            if mode == new_mode && mode.starts_with("100") && !path.iter().any(u8::is_ascii_control) {
                paths.extend([b"./", &path[..], b"\n"].concat());
                entries
                    .push((blob.to_owned(), [format!("{mode} {blob}\t").as_bytes(), path, b"\0"].concat()));
            }
        }
        let now =
            text(&output(self.launch(&["hash-object", "--no-filters", "--stdin-paths"]), &paths).await?);
        let untouched = entries.into_iter().zip(now.lines()).filter(|((blob, _), now)| blob == now);
        let entries: Vec<_> = untouched.flat_map(|((_, entry), _)| entry).collect();
        if !entries.is_empty() {
            output(self.launch(&["update-index", "-z", "--index-info"]), &entries).await?;
        }
        Ok(())
    }
}
