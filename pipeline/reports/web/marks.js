// The user's marks. Each is a span of footage with a verdict, so it outlasts the event that it was made on:
// another threshold, or another run of detect, finds it again. A video's marks never overlap.
const VERDICT_NAMES = { confirmed: "confirmed", false_alarm: "false alarm", missed: "missed" };
const SHORTEST_MARK_SECONDS = 0.01;
const undoSteps = [];
let marksAreStored = true;

const storageKey = (video) => `lasvad ${data.report} ${video.key}`;
const isAlarmFalse = (mark) => mark.verdict === "false_alarm";
const plainMark = ({ start, end, verdict, label }) => ({ start, end, verdict, label });
const allMarks = () => videos.flatMap((video) => video.marks);

// Returns the mark that judges an item: the largest on it, if marks cover at least half of it.
function markOn(item) {
  if (item.kind === "mark") return item;
  const { marks } = item.video;
  const coveredSeconds = marks.reduce((sum, mark) => sum + overlap(mark, item), 0);
  if (!coveredSeconds || coveredSeconds < lengthOf(item) / 2) return undefined;
  return best(marks, (mark) => overlap(mark, item));
}

function verdictOn(item) {
  const verdict = markOn(item)?.verdict;
  // What one detector missed, the next may find.
  return verdict === "missed" && item.kind === "event" ? "confirmed" : verdict;
}

function labelOf(item) {
  const mark = item.kind === "truth" ? undefined : markOn(item);
  if (mark && !isAlarmFalse(mark)) return mark.label || data.unnamed;
  return item.label || VERDICT_NAMES.false_alarm;
}

// Returns `marks` with `span` cut out of them.
function cutOut(marks, span) {
  return marks.flatMap((mark) => {
    if (!overlap(mark, span)) return [mark];
    const parts = [{ ...mark, end: span.start }, { ...mark, start: span.end }];
    return parts.filter((part) => lengthOf(part) >= SHORTEST_MARK_SECONDS);
  });
}

// A mark that lies mostly inside an item is an earlier verdict on the same thing, and goes whole.
const isAbout = (mark, item) => overlap(mark, item) > lengthOf(mark) / 2;
const withoutVerdict = (item) => cutOut(item.video.marks.filter((mark) => !isAbout(mark, item)), item);

function withVerdict(item, verdict, label) {
  const mark = { start: item.start, end: item.end, verdict, label };
  for (const earlier of item.video.marks) {
    if (isAbout(earlier, item) && isAlarmFalse(earlier) === isAlarmFalse(mark)) {
      mark.start = Math.min(mark.start, earlier.start);
      mark.end = Math.max(mark.end, earlier.end);
    }
  }
  return [...withoutVerdict(item), mark];
}

function holdMarks(video, marks) {
  video.marks = marks.map((mark) => ({ ...plainMark(mark), kind: "mark", video })).sort(byStart);
}

function storeMarks(video, marks) {
  holdMarks(video, marks);
  try {
    if (marks.length) localStorage.setItem(storageKey(video), JSON.stringify(marks.map(plainMark)));
    else localStorage.removeItem(storageKey(video));
  } catch {
    marksAreStored = false; // storage is full or forbidden
  }
}

// Takes a Map from videos to their new marks, as one step that can be undone.
function changeMarks(changes) {
  const before = new Map([...changes.keys()].map((video) => [video, video.marks]));
  undoSteps.push({ before, video: state.video, item: state.item });
  changes.forEach((marks, video) => storeMarks(video, marks));
}

function readStoredMarks() {
  try {
    for (const video of videos) holdMarks(video, JSON.parse(localStorage.getItem(storageKey(video))) ?? []);
  } catch {
    marksAreStored = false;
  }
}
