import { useDraft } from "../api/drafts";
import type { Comment } from "../diff/comments";

/** What a person has written towards a decision. */
export interface Unsent {
  note: string;
  answer: string;
  comments: Comment[];
}

const NOTHING: Unsent = { note: "", answer: "", comments: [] };

export function useUnsent(approvalId: string) {
  const [unsent = NOTHING, setUnsent] = useDraft<Unsent>(`decision ${approvalId}`);
  return {
    ...unsent,
    write: (changes: Partial<Unsent>) => {
      const next = { ...unsent, ...changes };
      setUnsent(next.note || next.answer || next.comments.length ? next : undefined);
    },
    discard: () => setUnsent(undefined),
  };
}
