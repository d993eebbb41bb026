import { Visible } from "../viewers/Visible";
import { pieces, type Mark } from "./marks";

/** A longer line is cut into parts, and the browser lays out only those that are in view. */
const LONGEST_PART = 4000;

function Part({ text, marks, from, to }: { text: string; marks: Mark[]; from: number; to: number }) {
  return (
    <>
      {pieces(text, marks, from, to).map((piece, index) => (
        <span key={index} class={piece.names || undefined}>
          <Visible text={piece.text} />
        </span>
      ))}
    </>
  );
}

/** A line of text with its marks. */
export function Code({ text, marks }: { text: string; marks: Mark[] }) {
  if (text.length <= LONGEST_PART) return <Part text={text} marks={marks} from={0} to={text.length} />;
  // Keep a surrogate pair together.
  const edge = (part: number) => {
    const at = Math.min(text.length, part * LONGEST_PART);
    return (text.codePointAt(at - 1) ?? 0) > 0xffff ? at + 1 : at;
  };
  // Marking every match in such a line could take a million elements.
  const few = marks.filter(({ name }, index) => index < 100 || name.includes("current"));
  return (
    <>
      {Array.from({ length: Math.ceil(text.length / LONGEST_PART) }, (_, part) => (
        <span key={part} class="long-part">
          <Part text={text} marks={few} from={edge(part)} to={edge(part + 1)} />
        </span>
      ))}
    </>
  );
}
