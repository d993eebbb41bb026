# A failed GitHub Actions run goes to `fixer`, at the commit that failed. runner.toml is the runner's half.
#
#   HOOK_SECRET=... fencepost apply -f examples/runner/server.yaml

agents:
  fixer:
    instruction: Make the check pass with the smallest change. Do not weaken or remove tests.
    timeout_seconds: 3600
    max_attempts: 2
    # A run that was cut off waits for its runner or for a person, and is not paid for twice.
    on_expiry: hold
  publisher:
    # The driver pushes no diff that a person has not approved.
    requires_approval: true
    timeout_seconds: 300
    # Publishing is safe to repeat.
    on_expiry: retry

hooks:
  github:
    scheme: github
    secrets: ["${HOOK_SECRET}"]
    routes:
      # Anyone can open a fork, and so write what the agent would read and the check would run.
      - {when: source.fork, ignore: true}
      - match:
          headers: {X-GitHub-Event: workflow_run}
          fields: {action: completed, workflow_run.conclusion: [failure, timed_out]}
        agent: fixer
        title: "Fix {{ body.workflow_run.name }} in {{ source.repository }}"
        input: {workflow: "{{ body.workflow_run.name }}"}
        workspace:
          repository: "{{ source.repository }}"
          commit: "{{ source.commit }}"
          branch: "{{ body.workflow_run.head_branch }}"
        dedupe_key: "{{ source.repository }}@{{ source.commit }}"
