/** Characters that have no glyph, or that reorder their neighbours. Tabs and line feeds show as themselves. */
const INVISIBLE = /((?![\t\n])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}])/u;

export const hasInvisible = (text: string) => INVISIBLE.test(text);

const nameOf = (character: string) =>
  `U+${(character.codePointAt(0) ?? 0).toString(16).toUpperCase().padStart(4, "0")}`;

/** Text with its invisible characters spelled out, so that it reads as a machine will read it. */
export function Visible({ text }: { text: string }) {
  return (
    <>
      {text.split(INVISIBLE).map((part, index) =>
        index % 2 ? (
          <mark key={index} class="invisible">
            {nameOf(part)}
          </mark>
        ) : (
          part
        ),
      )}
    </>
  );
}
