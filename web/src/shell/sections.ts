import type { ComponentType } from "preact";
import { AgentPage } from "../agents/AgentPage";
import { Agents } from "../agents/Agents";
import { can, me, type Scope } from "../api/session";
import { ApprovalPage } from "../approvals/ApprovalPage";
import { Approvals } from "../approvals/Approvals";
import { Audit } from "../audit/Audit";
import { Budgets } from "../budgets/Budgets";
import { DeliveryPage } from "../hooks/DeliveryPage";
import { HookPage } from "../hooks/HookPage";
import { Hooks } from "../hooks/Hooks";
import { IssuerPage } from "../issuers/IssuerPage";
import { Issuers } from "../issuers/Issuers";
import type { PageProps } from "../lib/location";
import { Memory } from "../memory/Memory";
import { Overview } from "../overview/Overview";
import { VerifyPage } from "../receipts/VerifyPage";
import { Repositories } from "../repositories/Repositories";
import { Runners } from "../runners/Runners";
import { RunPage } from "../runs/RunPage";
import { Runs } from "../runs/Runs";
import { SchedulePage } from "../schedules/SchedulePage";
import { Schedules } from "../schedules/Schedules";
import { SecretPage } from "../secrets/SecretPage";
import { Secrets } from "../secrets/Secrets";
import { SkillPage } from "../skills/SkillPage";
import { Skills } from "../skills/Skills";
import { StartPage } from "../start/Checklist";
import { SubscriptionPage } from "../subscriptions/SubscriptionPage";
import { Subscriptions } from "../subscriptions/Subscriptions";
import { TaskPage } from "../tasks/TaskPage";
import { Tasks } from "../tasks/Tasks";
import { TenantPage } from "../tenants/TenantPage";
import { Tenants } from "../tenants/Tenants";
import { Tokens } from "../tokens/Tokens";
import { TrendsPage } from "../trends/TrendsPage";
import type { IconName } from "../ui/Icon";
import { WorkflowPage } from "../workflows/WorkflowPage";
import { Workflows } from "../workflows/Workflows";

export interface Section {
  /** The path's first segment. */
  path: string;
  /** Any of these opens it. */
  scopes: Scope[];
  /** It needs this scope as well. */
  also?: Scope;
  /** It is about the work of several agents, of which a token that is bound to one sees nothing. */
  unbound?: boolean;
  list?: ComponentType<PageProps>;
  detail?: ComponentType<PageProps>;
  /** Its entry in the navigation. `g` and then `key` goes there. */
  nav?: { title: string; icon: IconName; key?: string; group: string };
}

const READ: Scope[] = ["tasks:read"];
const CONFIG: Scope[] = ["config:read"];
const nav = (group: string, title: string, icon: IconName, key?: string) => ({ group, title, icon, key });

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
  { path: "runs", scopes: READ, unbound: true, list: Runs, detail: RunPage, nav: nav("Work", "Runs", "graph", "r") },
  {
    path: "repositories",
    scopes: READ,
    unbound: true,
    list: Repositories,
    nav: nav("Work", "Repositories", "branch", "p"),
  },
  { path: "trends", scopes: READ, unbound: true, list: TrendsPage, nav: nav("Work", "Trends", "trend", "d") },
  {
    path: "start",
    scopes: CONFIG,
    also: "tasks:read",
    unbound: true,
    list: StartPage,
    nav: nav("Set-up", "Get started", "flag"),
  },
  { path: "agents", scopes: CONFIG, list: Agents, detail: AgentPage, nav: nav("Set-up", "Agents", "agent", "e") },
  {
    path: "workflows",
    scopes: CONFIG,
    list: Workflows,
    detail: WorkflowPage,
    nav: nav("Set-up", "Workflows", "flow", "w"),
  },
  { path: "skills", scopes: CONFIG, list: Skills, detail: SkillPage, nav: nav("Set-up", "Skills", "book") },
  { path: "memory", scopes: READ, list: Memory, nav: nav("Set-up", "Memory", "drawer", "m") },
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
    also: "tasks:read",
    list: Subscriptions,
    detail: SubscriptionPage,
    nav: nav("Set-up", "Subscriptions", "send", "u"),
  },
  { path: "budgets", scopes: [...READ, ...CONFIG], list: Budgets, nav: nav("Control", "Budgets", "gauge", "b") },
  { path: "tokens", scopes: ["admin"], list: Tokens, nav: nav("Control", "Tokens", "key", "k") },
  { path: "secrets", scopes: ["admin"], list: Secrets, detail: SecretPage, nav: nav("Control", "Secrets", "lock") },
  { path: "issuers", scopes: ["admin"], list: Issuers, detail: IssuerPage, nav: nav("Control", "Issuers", "person") },
  { path: "verify", scopes: READ, list: VerifyPage, nav: nav("Control", "Verify a receipt", "receipt", "v") },
  { path: "audit", scopes: ["audit:read"], list: Audit, nav: nav("Control", "Audit log", "shield", "l") },
  {
    path: "tenants",
    scopes: ["operator"],
    list: Tenants,
    detail: TenantPage,
    nav: nav("Control", "Tenants", "building"),
  },
];

export const mayOpen = ({ scopes, also, unbound }: Section) =>
  can(...scopes) && (!also || can(also)) && !(unbound && me.value?.agent);
