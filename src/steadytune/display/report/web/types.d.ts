// The shapes that the modules share. Python makes those of the first part.

/** JSON has no NaN or infinity, so those arrive as the texts "nan", "inf" and "-inf". */
type Cell = number | string;
type Cells = Record<string, Cell | undefined>;
type Mode = "min" | "max";
type Pairs = [name: string, text: string][];

interface Keyed {
  key: number;
  version: number;
  gone?: true;
}

/** A trial. Its key is its index. */
interface Row extends Keyed {
  name: string;
  status: string;
  reason: string;
  results: number;
  seconds: number | null;
  attempts: number;
  /** The run's time at its last result. */
  at: number;
  params: Cells;
  /** The last value of each. */
  metrics: Cells;
  /** What constraints, repeats and several objectives add. */
  facts: Cells;
  /** Its config's first two objectives, if it stands for that config. */
  point?: [number, number];
  /** From a user's pause until their resume. */
  pauseRequested?: true;
}

/** An attempt. */
interface Span extends Keyed {
  trial: number;
  attempt: number;
  start: number;
  end: number | null;
  outcome: string;
  reason: string;
}

/** A clone. */
interface Link extends Keyed {
  trial: number;
  donor: number;
  saved: number;
  taken: number;
  changes: [name: string, before: Cell, after: Cell][];
}

interface Header {
  name: string;
  run: number;
  phase: string;
  detail: string;
  facts: string[];
  counts: Record<string, number | undefined>;
  tiles: Pairs;
  planned: number | null;
  budget: number | null;
  elapsed: number;
  resumes: number[];
  metric: string | null;
  mode: Mode | null;
  goals: Record<string, Mode | undefined>;
  /** The metrics that the run goes by, with which `metrics` begins. */
  needed: string[];
  metrics: string[];
  best: { trial: number; score: Cell; config: Pairs } | null;
  notice: string;
}

interface Changes {
  epoch: string;
  version: number;
  header: Header;
  rows: Row[];
  spans: Span[];
  links: Link[];
}

/** Whose results a part of a clone's curve is, and under what parameters. */
interface Era {
  trial: number;
  params: Cells;
}

interface Curve {
  iterations: number[];
  seconds: number[];
  values: (number | null)[];
  eras: (Era & { start: number })[];
  thinned: boolean;
}

interface Detail {
  id: string;
  path: string;
  reason: string;
  config: Pairs;
  last: Pairs;
  error: string;
  story: [time: number, text: string][];
  events: number;
  checkpoints: [path: string, iteration: number, size: string, state: string][];
  kept: number;
  made: number;
  schedule: (Era & { first: number; last: number })[];
  /** The keys of the clones that its weights came through. */
  links: number[];
}

interface Importance {
  empty?: string;
  bars?: [name: string, share: number][];
  note?: string;
  caution?: string;
}

interface Summary {
  header: Header;
  records: [time: number, score: number][];
}

/** What a report holds. */
interface Content {
  written: number;
  changes: Changes;
  importance: Importance | null;
  trials: Record<number, HeldTrial | undefined>;
}

interface HeldTrial {
  detail: Detail;
  curves: Record<string, Curve | undefined>;
  own: Record<string, Curve | undefined> | null;
}

/** The answer to each question of dashboard/api.py. A report has null for what did not fit. */
interface Answers {
  runs: { path: string; runs: string[]; first: string; steerable: boolean };
  summary: Summary;
  changes: Changes;
  curves: { curves: (Curve | null)[] };
  detail: Detail | null;
  importance: Importance | null;
  log: { names: string[]; name: string; size: number; text: string | null; cut: boolean };
  steer: { state: string; text: string };
}

// The rest is made in the browser.

/** What the filter, the selection and the chosen metric make of a run. */
interface Scene {
  run: import("./run.js").Run;
  metric: string;
  mode: Mode | null;
  columns: Column[];
  /** The trials that pass the filter, in the order of their making. */
  rows: Row[];
  /** Those of them that have a finite score within the constraints, best first. */
  ranked: Row[];
  best: Row | undefined;
  picked: Row[];
  /** What is wrong with the filter, if anything. */
  problem: string;
}

/** A part of a page, which is built once and then kept up to date. */
interface Panel {
  element: HTMLElement;
  draw(scene: Scene): void;
}

interface Column {
  id: string;
  title: string;
  of(row: Row): Cell | null | undefined;
  isProse?: boolean;
}

interface Tick {
  value: number;
  text: string;
  /** The whole of a text that has been shortened. */
  whole?: string;
}

interface Axis {
  title: string;
  log?: boolean;
  integer?: boolean;
  reversed?: boolean;
  /** By default, both of these follow from the marks. */
  range?: [number, number];
  ticks?: Tick[];
}

interface Look {
  /** The name of a CSS variable. */
  color: string;
  width: number;
  alpha?: number;
}

/** A line, or a symbol at each point. A null breaks a line. */
interface Mark extends Look {
  kind: "line" | "dashes" | "arrow" | "dot" | "cross";
  xs: number[];
  ys: (number | null)[];
  /** The trial that a click picks. */
  trial?: number;
  /** The lines to show when the pointer is near the point with this index. */
  tip?: (point: number) => string[];
}

interface Figure {
  x: Axis;
  y: Axis;
  /** The later ones lie on top. */
  marks: Mark[];
  height?: number;
  labels?: (Tick & { x: number })[];
  legend?: [text: string, color: string][];
}
