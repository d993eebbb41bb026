import { api, type Schema } from "../api/client";
import { omit, withoutRecord, type Editor } from "../forms/editor";
import type { Drafts } from "../forms/fields";

/** The two choices decide which of the fields that exclude each other are shown and sent. */
type Values = Schema<"ScheduleSpec"> & { timing: "cron" | "interval" | "once"; starts: "task" | "run" };

const timed = (timing: Values["timing"]) => (drafts: Drafts<Values>) => drafts.timing === timing;
const task = ({ starts }: Drafts<Values>) => starts === "task";

export const scheduleEditor: Editor<Schema<"Schedule">, Values> = {
  noun: "schedule",
  fields: [
    { key: "description", label: "Description" },
    { key: "timing", label: "Timing", options: ["cron", "interval", "once"], half: true },
    { key: "cron", label: "Cron", placeholder: "0 9 * * MON-FRI", required: true, when: timed("cron"), half: true },
    {
      key: "every_seconds",
      label: "Every, in seconds",
      kind: "number",
      required: true,
      when: timed("interval"),
      half: true,
    },
    { key: "at", label: "At", placeholder: "2030-01-31T09:00:00Z", required: true, when: timed("once"), half: true },
    {
      key: "timezone",
      label: "Time zone",
      placeholder: "UTC",
      hint: "An IANA name, such as Europe/Paris.",
      when: timed("cron"),
    },
    { key: "starts", label: "Starts a", options: ["task", "run"], half: true },
    { key: "agent", label: "Agent", required: true, when: task, half: true },
    { key: "workflow", label: "Workflow", required: true, when: (drafts) => !task(drafts), half: true },
    { key: "title", label: "Title", placeholder: "Triage for {{ scheduled_for[:10] }}" },
    { key: "instruction", label: "Instruction", kind: "prose", when: task },
    { key: "input", label: "Input", kind: "json" },
    { key: "overlap", label: "If the last is unfinished", options: ["skip", "queue", "replace", "allow"], half: true },
    { key: "priority", label: "Priority", kind: "number", placeholder: "0", when: task, half: true },
  ],
  defaults: { timing: "cron", starts: "task", overlap: "skip" },
  load: (path) => api.get("/schedules/{name}", { path }),
  read: (schedule) => ({
    ...omit(withoutRecord(schedule), "next_at"),
    timing: schedule.cron ? "cron" : schedule.at ? "once" : "interval",
    starts: schedule.workflow ? "run" : "task",
  }),
  save: (target, values) => api.put("/schedules/{name}", { ...target, body: omit(values, "timing", "starts") }),
  remove: (target) => api.delete("/schedules/{name}", target),
  warning: "The tasks and runs that it has made stay.",
};
