import { useLayoutEffect, useRef } from "preact/hooks";
import { Action } from "../ui/Action";
import type { Comment, Review } from "./comments";

/** The box for one comment. What is typed is kept at once, so there is nothing to save. */
export function LineComment({ comment, review }: { comment: Comment; review: Review }) {
  const { comments, setComments } = review;
  const box = useRef<HTMLTextAreaElement>(null);
  // A box that comes back into view must not take the focus, but one that was just opened should.
  useLayoutEffect(() => {
    if (box.current?.closest(".diff-block")?.contains(document.activeElement)) box.current.focus();
  }, []);
  const write = (text: string) =>
    setComments(comments.map((other) => (other.key === comment.key ? { ...other, text } : other)));
  return (
    <div class="line-comment">
      <textarea
        ref={box}
        aria-label={`Comment on ${comment.path}, ${comment.where}`}
        placeholder="What should change here?"
        rows={Math.max(2, comment.text.split("\n").length)}
        value={comment.text}
        onInput={(event) => write(event.currentTarget.value)}
      />
      <Action run={() => setComments(comments.filter(({ key }) => key !== comment.key))}>Remove</Action>
    </div>
  );
}
