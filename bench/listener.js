// Answers the calls of a fan-out, in a thread of its own so that it delays no measurement.
import { createServer } from "node:http";
import { parentPort } from "node:worker_threads";

const server = createServer((request, reply) => request.resume().on("end", () => reply.end()));
server.listen(0, "127.0.0.1", () => parentPort?.postMessage(server.address()));
