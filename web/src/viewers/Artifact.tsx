import { useEffect, useState } from "preact/hooks";
import { useLoad } from "../api/queries";
import { DiffView, type Reviewing } from "../diff/DiffView";
import { cannotBeShown } from "../diff/model";
import { download } from "../lib/download";
import { bytes } from "../lib/format";
import { Action } from "../ui/Action";
import { Await, Card, Notice } from "../ui/layout";
import { Lines } from "./Lines";
import { Picture } from "./Picture";
import { fetchArtifact, preview, type Preview } from "./preview";
import { Unshown } from "./Unshown";

export function DownloadArtifact({ digest, name }: { digest: string; name: string }) {
  return <Action run={async () => download(name, await fetchArtifact(digest))}>Download</Action>;
}

/** Names each part that the page cannot show, and says why. */
function unshownIn({ diff, rows, image, isTooLarge, size }: Preview, name: string): string[] {
  if (diff) return diff.files.filter(cannotBeShown).map(({ path }) => `${path} is binary`);
  if (isTooLarge) return [`${name} has ${bytes(size)}, which is over 16 MiB`];
  return (rows ?? image) ? [] : [`${name} is not text`];
}

interface Props extends Reviewing {
  digest: string;
  name?: string;
  /** Told whether the reader has all of it, or has accepted that they do not. */
  onShown?: (digest: string, isShown: boolean) => void;
}

/** An artifact as a diff, as text or as an image, checked against its digest. */
export function Artifact({ digest, name, onShown, ...reviewing }: Props) {
  const loaded = useLoad(digest, (signal) => preview(digest, signal));
  const { data } = loaded;
  const [accepted, setAccepted] = useState(false);
  const fileName = name ?? digest.slice(7, 19) + (data?.diff ? ".diff" : "");
  const unshown = data && unshownIn(data, name ?? `The artifact ${fileName}`);
  const isShown = unshown !== undefined && (accepted || !unshown.length);
  useEffect(() => onShown?.(digest, isShown), [digest, isShown, onShown]);

  const title = data?.diff ? "Diff" : "Artifact";
  return (
    <Card title={title} actions={<DownloadArtifact digest={digest} name={fileName} />} flush>
      <Await for={loaded}>
        {({ diff, rows, image, warnings, size, isTooLarge }) => (
          <>
            <Unshown parts={unshown ?? []} accepted={accepted} onAccept={onShown && setAccepted} />
            {warnings.length > 0 && <Notice tone="warn">{warnings.join(" ")}</Notice>}
            {diff && <DiffView digest={digest} files={diff.files} {...reviewing} />}
            {rows && <Lines label={title} rows={rows} />}
            {image && (
              <div class="pictures">
                <Picture image={image} caption={fileName} />
              </div>
            )}
            <div class="card-foot">
              <code>{digest}</code>
              <span>
                {diff?.base && (
                  <>
                    On commit <code>{diff.base.slice(0, 12)}</code> ·{" "}
                  </>
                )}
                {bytes(size)}
                {!isTooLarge && <span class="ink good"> · Matches its digest</span>}
              </span>
            </div>
          </>
        )}
      </Await>
    </Card>
  );
}
