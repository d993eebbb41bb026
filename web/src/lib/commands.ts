const AGENT = "agents: {counter: {}}";

const apply = (...lines: string[]) => `fencepost apply -f - <<'EOF'\n${lines.join("\n")}\nEOF`;
const taskFor = (agent: string, flags = "") =>
  `fencepost task create --agent ${agent} --title "Count the bytes"${flags}`;
const agent = apply(AGENT);
const workflow = apply("workflows:", "  hello:", "    steps: {greet: {kind: set, value: Hello}}");

/** What the empty pages teach. Each works by itself on a new server, and a test runs them as the pages show them. */
export const commands = {
  agent,
  taskFor,
  task: `${agent}\n${taskFor("counter")}`,
  approval: `${agent}\n${taskFor("counter", " --requires-approval")}`,
  runner: `${agent}\nfencepost runner --agent counter -- wc -c`,
  workflow,
  run: `${workflow}\nfencepost run start hello`,
  skill: [
    "mkdir -p greet && printf '%s\\n' --- 'name: greet' 'description: Greets.' --- 'Say hello.' > greet/SKILL.md",
    "fencepost skill push greet",
  ].join("\n"),
  hook: apply(AGENT, "hooks:", "  inbox: {scheme: bearer, default_agent: counter}"),
  schedule: apply(AGENT, "schedules:", "  daily: {cron: '0 9 * * *', agent: counter}"),
  subscription: `export OUT_SECRET=whsec_$(openssl rand -base64 32)\n${apply(
    "subscriptions:",
    "  results:",
    "    kind: webhook",
    "    url: https://example.com/fencepost",
    '    secrets: ["${OUT_SECRET}"]',
  )}`,
  budget: "fencepost budget set cost_micros=200000000,window_seconds=86400",
  delivery: (hook: string, signed: boolean) =>
    `echo '{}' | fencepost hook send ${hook} -${signed ? ' --secret "$SECRET"' : ""}`,
};
