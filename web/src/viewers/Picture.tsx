import { useEffect, useRef, useState } from "preact/hooks";
import { bytes } from "../lib/format";

export const LARGEST_IMAGE = 16 * 1024 * 1024;

/** The bytes as an image, if the browser can decode them as one. That leaves out SVG, which could hold a script. */
export async function asImage(content: Uint8Array<ArrayBuffer>): Promise<Blob | undefined> {
  const image = new Blob([content]);
  try {
    (await createImageBitmap(image)).close();
    return image;
  } catch {
    return undefined;
  }
}

/** Draws on a canvas, so that the content security policy need not let the page load images from bytes. */
export function Picture({ image, caption }: { image: Blob; caption: string }) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const [size, setSize] = useState("");
  useEffect(() => {
    void createImageBitmap(image).then((bitmap) => {
      const { width, height } = bitmap;
      if (!canvas.current) {
        bitmap.close();
        return;
      }
      Object.assign(canvas.current, { width, height }).getContext("bitmaprenderer")?.transferFromImageBitmap(bitmap);
      setSize(`${width} × ${height}`);
    });
  }, [image]);
  return (
    <figure class="picture">
      <canvas ref={canvas} role="img" aria-label={caption} />
      <figcaption class="muted">
        {caption} · {size} · {bytes(image.size)}
      </figcaption>
    </figure>
  );
}
