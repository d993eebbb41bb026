import { Notice } from "../ui/layout";
import { Visible } from "./Visible";

interface Props {
  /** Each names a file, and says why it cannot be shown. */
  parts: string[];
  accepted: boolean;
  /** Without this, the reader is not asked. */
  onAccept?: (accepted: boolean) => void;
}

export function Unshown({ parts, accepted, onAccept }: Props) {
  if (!parts.length) return null;
  return (
    <Notice tone="warn">
      <strong>This page cannot show all of it.</strong>
      <ul class="unshown" tabIndex={0} aria-label="What cannot be shown">
        {parts.map((part, index) => (
          <li key={index}>
            <Visible text={part} />
          </li>
        ))}
      </ul>
      {onAccept && (
        <label class="tick">
          <input type="checkbox" checked={accepted} onChange={() => onAccept(!accepted)} />I accept what this page
          cannot show
        </label>
      )}
    </Notice>
  );
}
