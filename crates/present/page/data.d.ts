// What `src/page/` writes. Times are nanoseconds from the start of the recording.

type Unit = "ns" | "count" | "share";

/** An index into `Names`. */
type Name = number;

/** A thread's rank, pid and tid. */
type ThreadKey = string;

interface Page {
  title: string;
  subtitle: string;
  names: Names;
  findings: Finding[];
  facts: [string, string][];
  trust: { complete: boolean; warnings: string[] };
  filter: { flags: string; effect: string } | null;
  why: Why | null;
  timeline: Timeline | null;
  heat: Heat | null;
  trees: Tree[];
  tables: Table[];
  histograms: Histogram[];
  histograms_left_out: string | null;
}

interface Names {
  whole: string[];
  /** The labels of the long names. */
  short: Record<Name, string>;
}

interface Finding {
  text: string;
  function: Name | null;
  time: number | null;
}

interface Cause {
  /** Null for the line that sums up the smaller causes. */
  kind: string | null;
  label: string;
  text: string;
  function: Name | null;
  ns: number;
  /** `ns`, and its excess over a typical instance's, in words. */
  time: string;
  excess: string;
  /** For a nested cause: whose time it is. */
  holder: Holder | null;
  /** What the threads that it waited for did meanwhile. */
  causes: Cause[];
}

/** A thread, and a time in which it held another up. */
interface Holder {
  thread: ThreadKey;
  from: number;
  to: number;
}

interface Stage {
  name: Name;
  from: number;
  to: number;
  /** Null while the request waits for a thread. */
  thread: ThreadKey | null;
}

/** An instance in the plot of latency. One that is not explained has no thread, stages or causes. */
interface Dot {
  headline: string;
  root: string | null;
  thread: ThreadKey | null;
  time: number;
  duration: number;
  stages: Stage[];
  causes: Cause[];
}

interface Why {
  title: string;
  /** Sentences on the slow instances together. */
  tail: string[];
  typical_title: string;
  typical: Cause[];
  slowest: Dot[];
  /** The start and duration of others. */
  points: [number, number][];
}

interface Timeline {
  from: number;
  to: number;
  lanes: Lane[];
  graphs: Graph[];
  /** What is left out. */
  notes: string[];
}

interface Lane {
  content: "states" | "gaps" | "calls" | "spans" | "probed" | "samples" | "requests" | "chosen";
  thread: ThreadKey;
  title: string;
  /**
   * By depth. A segment is four numbers: the time since the last one began, its length, its name and how
   * many were merged into it. That count is 0 for a single one whose start or end is not known.
   */
  rows: number[][];
}

interface Graph {
  name: string;
  unit: Unit;
  /** Whether a value is the largest in its interval. */
  are_peaks: boolean;
  from: number;
  interval: number;
  values: (number | null)[];
}

interface Heat {
  ranks: { number: number; label: string; is_straggler: boolean }[];
  /** A row of totals has only a qualifier. */
  rows: { function: Name | null; qualifier: string | null; values: number[] }[];
  unit: Unit;
  notes: string[];
}

interface Tree {
  title: string;
  headings: string[];
  unit: Unit;
  /** The weight of all paths, with those that are filtered or left out. */
  whole: number;
  whole_before: number | null;
  /** Depth, name, weight, in a comparison the weight before, marks and figures. A parent comes before its children. */
  nodes: [number, Name, number, number | null, string, string[]][];
  lacks_paths: boolean;
  remarks: Record<Name, string>;
  notes: string[];
}

/** Its words, and the number to sort it by. */
type Figure = [string, number?];

interface Table {
  title: string;
  subject: string;
  headings: string[];
  rows: TableRow[];
  notes: string[];
}

interface TableRow {
  name: Name;
  /** What choosing the row chooses. */
  function?: Name;
  qualifier?: string;
  marks?: string;
  figures: Figure[];
}

/** From, to and count. */
type Bucket = [number, number, number];

interface Series {
  label: string;
  buckets: Bucket[];
  /** Narrower buckets. It may be empty. */
  fine: Bucket[];
}

interface Histogram {
  name: Name;
  qualifier: string | null;
  summary: string;
  /** Whether the later series are parts of the first. Otherwise each is a side of a comparison. */
  is_split: boolean;
  series: Series[];
  in_common: string | null;
  paths: Table | null;
  /** Many histograms have the same notes, so they are kept with the names. */
  notes: Name[];
}
