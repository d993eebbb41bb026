import type { ComponentType } from "preact";
import { AgentPage } from "../agents/AgentPage";
import { Agents } from "../agents/Agents";
import type { Scope } from "../api/session";
import { ApprovalPage } from "../approvals/ApprovalPage";
import { Approvals } from "../approvals/Approvals";
import { Audit } from "../audit/Audit";
import { Budgets } from "../budgets/Budgets";
import { DeliveryPage } from "../hooks/DeliveryPage";
import { HookPage } from "../hooks/HookPage";
import { Hooks } from "../hooks/Hooks";
import type { PageProps } from "../lib/location";
import { Overview } from "../overview/Overview";
import { Runners } from "../runners/Runners";
import { RunPage } from "../runs/RunPage";
import { Runs } from "../runs/Runs";
import { SchedulePage } from "../schedules/SchedulePage";
import { Schedules } from "../schedules/Schedules";
import { SubscriptionPage } from "../subscriptions/SubscriptionPage";
import { Subscriptions } from "../subscriptions/Subscriptions";
import { TaskPage } from "../tasks/TaskPage";
import { Tasks } from "../tasks/Tasks";
import { Tokens } from "../tokens/Tokens";
import type { IconName } from "../ui/Icon";

export interface Section {
  /** The path's first segment. */
  path: string;
  /** Any of these opens it. */
  scopes: Scope[];
  list?: ComponentType<PageProps>;
  detail?: ComponentType<PageProps>;
  /** Its entry in the navigation. `g` and then `key` goes there. */
  nav?: { title: string; icon: IconName; key: string; group: string };
}

const READ: Scope[] = ["tasks:read"];
const CONFIG: Scope[] = ["config:read"];
const nav = (group: string, title: string, icon: IconName, key: string) => ({ group, title, icon, key });

export const SECTIONS: Section[] = [
  { path: "", scopes: READ, list: Overview, nav: nav("Work", "Overview", "chart", "o") },
  { path: "tasks", scopes: READ, list: Tasks, detail: TaskPage, nav: nav("Work", "Tasks", "list", "t") },
  {
    path: "approvals",
    scopes: READ,
    list: Approvals,
    detail: ApprovalPage,
    nav: nav("Work", "Approvals", "inbox", "a"),
  },
  { path: "runs", scopes: READ, list: Runs, detail: RunPage, nav: nav("Work", "Runs", "graph", "r") },
  { path: "agents", scopes: CONFIG, list: Agents, detail: AgentPage, nav: nav("Set-up", "Agents", "agent", "e") },
  { path: "runners", scopes: [...READ, ...CONFIG], list: Runners, nav: nav("Set-up", "Runners", "server", "n") },
  { path: "hooks", scopes: CONFIG, list: Hooks, detail: HookPage, nav: nav("Set-up", "Hooks", "bolt", "h") },
  { path: "deliveries", scopes: READ, detail: DeliveryPage },
  {
    path: "schedules",
    scopes: CONFIG,
    list: Schedules,
    detail: SchedulePage,
    nav: nav("Set-up", "Schedules", "clock", "s"),
  },
  {
    path: "subscriptions",
    scopes: CONFIG,
    list: Subscriptions,
    detail: SubscriptionPage,
    nav: nav("Set-up", "Subscriptions", "send", "u"),
  },
  { path: "budgets", scopes: [...READ, ...CONFIG], list: Budgets, nav: nav("Control", "Budgets", "gauge", "b") },
  { path: "tokens", scopes: ["admin"], list: Tokens, nav: nav("Control", "Tokens", "key", "k") },
  { path: "audit", scopes: ["audit:read"], list: Audit, nav: nav("Control", "Audit log", "shield", "l") },
];
