import { useState } from "preact/hooks";
import { Icon } from "./Icon";

/** Plain-HTTP hosts have no clipboard API, and a browser may refuse it elsewhere too. */
async function copy(text: string) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    const fill = (event: ClipboardEvent) => {
      event.clipboardData?.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    // eslint-disable-next-line @typescript-eslint/no-deprecated -- nothing else works there
    document.execCommand("copy");
    document.removeEventListener("copy", fill);
  }
}

export function CopyButton({ text, what }: { text: string; what: string }) {
  const [copied, setCopied] = useState(false);
  const onClick = () =>
    void copy(text).then(() => {
      setCopied(true);
      setTimeout(() => setCopied(false), 1500);
    });
  const label = copied ? "Copied" : `Copy ${what}`;
  return (
    <button type="button" class="button icon quiet" aria-label={label} title={label} onClick={onClick}>
      <Icon name={copied ? "check" : "copy"} />
    </button>
  );
}

export function Copyable({ text, what }: { text: string; what: string }) {
  return (
    <span class="copyable">
      <code>{text}</code>
      <CopyButton text={text} what={what} />
    </span>
  );
}

export function Command({ text, what = "command" }: { text: string; what?: string }) {
  return (
    <div class="command">
      <pre>{text}</pre>
      <CopyButton text={text} what={what} />
    </div>
  );
}
