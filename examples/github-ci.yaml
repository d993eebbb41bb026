# Failed GitHub Actions runs go to `fixer`, and new pull requests to `reviewer`.
#
#   CI_SECRET=... fencepost apply -f examples/github-ci.yaml

agents:
  fixer:
    description: Works on failed CI runs
    instruction: Find out why the run failed, and say what would fix it.
    lease_seconds: 30
    max_concurrency: 4
  reviewer:
    description: Reads new pull requests

hooks:
  ci:
    scheme: github
    secrets: ["${CI_SECRET}"]
    routes:
      - match:
          headers: {X-GitHub-Event: workflow_run}
          fields:
            workflow_run.conclusion: [failure, timed_out]
        agent: fixer
        title: "Fix {{ body.workflow_run.name }} in {{ source.repository }}"
        priority: 10
        labels:
          repository: "{{ source.repository }}"
      - match:
          headers: {X-GitHub-Event: pull_request}
          fields: {action: opened}
        agent: reviewer
        title: "Review #{{ source.pull_request }}: {{ body.pull_request.title }}"
        input:
          diff_url: "{{ body.pull_request.diff_url }}"
          commit: "{{ source.commit }}"
