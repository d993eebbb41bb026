import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";

interface Props {
  /** Its likely height in pixels, until it has been shown once. */
  guess: number;
  /** Renders it wherever it is. */
  always: boolean;
  children: () => ComponentChildren;
}

/** Renders its content only while that is in or near the window, and otherwise holds its place. */
export function NearView({ guess, always, children }: Props) {
  const frame = useRef<HTMLDivElement>(null);
  const [near, setNear] = useState(false);
  const measured = useRef<number>(undefined);
  const shown = near || always;
  useEffect(() => {
    const observer = new IntersectionObserver((entries) => setNear(entries.at(-1)?.isIntersecting === true), {
      rootMargin: "1200px 0px",
    });
    if (frame.current) observer.observe(frame.current);
    return () => observer.disconnect();
  }, []);
  // The content is still in the page during the render that takes it out.
  if (!shown && frame.current?.firstChild) measured.current = frame.current.offsetHeight;
  return (
    <div ref={frame} style={{ height: shown ? "auto" : `${measured.current ?? guess}px` }}>
      {shown && children()}
    </div>
  );
}
