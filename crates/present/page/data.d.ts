// What `src/page/data.rs` writes. Times are nanoseconds from the start of the recording.

type Unit = "ns" | "count" | "share" | "ratio" | "text";

interface Page {
  title: string;
  subtitle: string;
  /** Segments and nodes refer to these by index. */
  names: string[];
  findings: string[];
  facts: [string, string][];
  trust: { complete: boolean; warnings: string[] };
  why: Why | null;
  timeline: Timeline | null;
  heat: Heat | null;
  trees: Tree[];
  tables: Table[];
  histograms: Histogram[];
}

interface Cause {
  kind: string;
  label: string;
  text: string;
  ns: number;
  excess: number;
  /** For a nested cause: whose time it is. */
  holder: Holder | null;
  /** What the threads that it waited for did meanwhile. */
  causes: Cause[];
}

/** A thread, and a time in which it held another up. */
interface Holder {
  name: string;
  pid: number;
  tid: number;
  from: number;
  to: number;
}

interface Slow {
  headline: string;
  root: string | null;
  pid: number;
  tid: number;
  time: number;
  duration: number;
  causes: Cause[];
}

interface Why {
  title: string;
  typical: Cause[];
  median: number;
  slowest: Slow[];
  /** The start and duration of others. */
  points: [number, number][];
}

interface Timeline {
  lanes: Lane[];
  /** The overview, and then windows of detail. */
  canvases: Canvas[];
  graphs: Graph[];
  left_out: number;
}

interface Lane {
  content: "states" | "gaps" | "calls" | "spans" | "probed" | "samples" | "requests";
  pid: number;
  tid: number;
  thread: string;
}

interface Canvas {
  from: number;
  to: number;
  /** What is shorter than this may have been merged. */
  grain: number;
  /** By lane and depth. A segment is four numbers: the time since the last one began, its length, its name and its count. */
  rows: number[][][];
}

interface Graph {
  name: string;
  unit: Unit;
  from: number;
  interval: number;
  values: (number | null)[];
}

interface Heat {
  ranks: string[];
  rows: { name: string; values: number[] }[];
  unit: Unit;
}

interface Tree {
  title: string;
  unit: Unit;
  counted: string;
  /** Depth, name, count, total, self, and in a comparison the total before. A parent comes before its children. */
  nodes: [number, number, number, number, number, number | null][];
}

/** A pair is a range, or a number and how to write it. */
type Cell = string | number | [number, number | string] | null;

interface Table {
  title: string;
  note: string;
  columns: [string, Unit][];
  rows: Cell[][];
}

interface Histogram {
  name: string;
  /** Each bucket is from, to and count. */
  series: { label: string; buckets: [number, number, number][] }[];
}
