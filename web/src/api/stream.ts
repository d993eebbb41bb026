import { sleep } from "../lib/clock";

export interface Message {
  event: string;
  data: string;
}

interface Reader {
  open: (signal: AbortSignal) => Promise<Response>;
  /** Gets each chunk's messages together. */
  onMessages: (messages: Message[]) => void;
  onConnected: (connected: boolean) => void;
}

/** The server sends a keep-alive every 10 seconds, so this much silence is a dead connection. */
const SILENCE_MS = 35_000;
const BACKOFF_MS = { first: 500, longest: 10_000 };

function parse(block: string): Message {
  const message = { event: "", data: "" };
  for (const line of block.split("\n")) {
    if (line.startsWith("event:")) message.event = line.slice(6).trim();
    else if (line.startsWith("data:")) message.data += line.slice(5);
  }
  return message;
}

async function readOnce(reader: Reader, connection: AbortController, onData: () => void) {
  const watch = () => setTimeout(() => connection.abort(), SILENCE_MS);
  let watchdog = watch();
  try {
    const chunks = (await reader.open(connection.signal)).body?.pipeThrough(new TextDecoderStream()).getReader();
    if (!chunks) return;
    reader.onConnected(true);
    let rest = "";
    for (let chunk = await chunks.read(); !chunk.done && !connection.signal.aborted; chunk = await chunks.read()) {
      clearTimeout(watchdog);
      watchdog = watch();
      onData();
      const blocks = (rest + chunk.value).split("\n\n");
      rest = blocks.pop() ?? "";
      reader.onMessages(blocks.map(parse).filter(({ event }) => event));
    }
  } finally {
    clearTimeout(watchdog);
  }
}

/**
 * Reads server-sent events until the returned function is called, reconnecting with backoff. A hidden tab lets go of
 * its connection, since a browser has only six for a host among all its tabs.
 */
export function follow(reader: Reader): () => void {
  let connection: AbortController | undefined;
  let pause = BACKOFF_MS.first;

  const disconnect = () => {
    connection?.abort();
    connection = undefined;
  };
  const connect = async () => {
    disconnect();
    if (document.hidden) return;
    const mine = (connection = new AbortController());
    // Whatever ended it, the remedy is the same.
    await readOnce(reader, mine, () => (pause = BACKOFF_MS.first)).catch(() => undefined);
    if (connection !== mine) return;
    reader.onConnected(false);
    await sleep(pause * (0.75 + Math.random() / 2));
    pause = Math.min(pause * 2, BACKOFF_MS.longest);
    if (connection === mine) restart();
  };
  const restart = () => void connect();

  document.addEventListener("visibilitychange", restart);
  restart();
  return () => {
    document.removeEventListener("visibilitychange", restart);
    disconnect();
  };
}
