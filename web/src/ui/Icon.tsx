const PATHS = {
  agent: "M3 5.5h10v7.5H3zM8 5.5V2.5M6 8.5v1.5M10 8.5v1.5M1 8.5v2M15 8.5v2",
  bolt: "M9 1.5 3 9h4.5L7 14.5 13 7H8.5z",
  book: "M3 3.5A1.5 1.5 0 0 1 4.5 2H13v9H4.5A1.5 1.5 0 0 0 3 12.5zM3 12.5A1.5 1.5 0 0 0 4.5 14H13v-3",
  branch: "M4.5 2v8M4.5 10a2 2 0 1 0 0 4 2 2 0 0 0 0-4zM11.5 2.5a2 2 0 1 0 0 4 2 2 0 0 0 0-4zM11.5 6.5c0 3-2 5-5 5.5",
  building: "M3 14V2h7v12M10 6h3v8M1.5 14h13M5.5 5h2M5.5 8h2M5.5 11h2",
  chart: "M2 2v12h12M5.5 11V8M8.5 11V4.5M11.5 11V6.5",
  check: "m3 8.5 3.2 3L13 4.5",
  clock: "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2zM8 5v3l2 1.5",
  copy: "M5.5 5.5h8v8h-8zM10.5 3v-.5h-8v8H3",
  drawer: "M2.5 2.5h11v11h-11zM2.5 8h11M6.5 5.2h3M6.5 10.7h3",
  exit: "M6.5 2.5h-4v11h4M7 8h7M11 5l3 3-3 3",
  flag: "M3.5 14V2.5h9l-2 3 2 3h-9",
  flow: "M2 2h5v4H2zM9 10h5v4H9zM4.5 6v6H9",
  gauge: "M3 12.5a6.2 6.2 0 1 1 10 0zM8 9.5 10.5 6",
  graph: "M1.5 6h4v4h-4zM10.5 2h4v4h-4zM10.5 10h4v4h-4zM5.5 8H8M10.5 4H8v8h2.5",
  inbox: "M2 9l1.8-6h8.4L14 9v4H2zM2 9h3.5l1 1.5h3l1-1.5H14",
  key: "M5 8a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM7.2 8.8 13.5 2.5M11.5 4.5l2 2",
  keyboard: "M1.5 4h13v8h-13zM4.5 6.7h.01M8 6.7h.01M11.5 6.7h.01M5.5 9.5h5",
  list: "M6 4h8M6 8h8M6 12h8M2 4h1M2 8h1M2 12h1",
  lock: "M3.5 7h9v7h-9zM5.5 7V4.5a2.5 2.5 0 0 1 5 0V7",
  menu: "M2 4h12M2 8h12M2 12h12",
  person: "M8 2.5a2.5 2.5 0 1 0 0 5 2.5 2.5 0 0 0 0-5zM3 14c0-3 2-4.5 5-4.5s5 1.5 5 4.5",
  receipt: "M3.5 2h9v12l-2.2-1.5L8 14l-2.3-1.5L3.5 14zM6 5.5h4M6 8.5h4",
  send: "M14 2 2 6.5l5 2.5 2.5 5zM14 2 7 9",
  server: "M2 2.5h12V7H2zM2 9h12v4.5H2zM4.5 4.75h.01M4.5 11.25h.01",
  shield: "M8 1.5 2.5 3.5V8c0 3.2 2.3 5.3 5.5 6.5 3.2-1.2 5.5-3.3 5.5-6.5V3.5zM5.8 8l1.6 1.5 2.8-3",
  trend: "m2 12 4-4.5 3 2.5 5-6M10.5 4H14v3.5",
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }) {
  return (
    <svg class="glyph" viewBox="0 0 16 16" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
