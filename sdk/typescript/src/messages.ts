// What the thread of the handlers and the thread that keeps their leases say to each other.
import type { MessagePort } from "node:worker_threads";

import type { LogKind, Outcome } from "./attempt.js";
import type { Problem } from "./errors.js";
import type { Connection } from "./http.js";
import type { Schema } from "./types.js";

export interface KeeperSettings {
  port: MessagePort;
  connection: Connection;
  agents: { name: string; concurrency: number }[];
  drainSeconds: number;
  carryOn: boolean;
}

/** Users' values cross as JSON text. */
export type Report =
  | { type: "progress"; json: string }
  | { type: "usage"; totals: Schema["Usage"] }
  | { type: "log"; kind: LogKind; text: string; json?: string }

  /** There is no outcome if the handler never began. */
  | { type: "ended"; outcome?: Outcome; wasTold: boolean };

export type ToKeeper =
  { type: "stop" } | { type: "child"; attempt: string; childId: string } | (Report & { attempt: string });

export type FromKeeper =
  | { type: "start"; lease: Schema["Lease"]; isChild: boolean }
  | { type: "stop"; attempt: string; reason: string; detail: string }
  | { type: "child_ended"; attempt: string }
  | { type: "warning"; text: string }
  | { type: "exit"; problem?: Problem };
