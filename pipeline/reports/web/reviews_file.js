// Saving the marks as the file that `train --reviews` takes, and loading such a file again.
const REVIEWS_FILE = "reviews.csv";
const COLUMNS = ["video", "path", "start_seconds", "end_seconds", "verdict", "label"];
const LARGEST_FILE_BYTES = 50e6;

// As in outputs.py, text that a spreadsheet would run as a formula gets a quote in front.
const protectedText = (text) => text.replace(/^(?='*[=+\-@\t\r])/, "'");
const unprotectedText = (text) => text.replace(/^'(?='*[=+\-@\t\r])/, "");
const quoted = (text) => (/[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);

function reviewsText() {
  const cell = (value) => (typeof value === "string" ? quoted(protectedText(value)) : value);
  const rows = allMarks().map(({ video, start, end, verdict, label }) => [video.id, video.path, start, end, verdict, label]);
  return [COLUMNS, ...rows].map((cells) => `${cells.map(cell).join(",")}\r\n`).join("");
}

function saveReviews() {
  const href = URL.createObjectURL(new Blob([reviewsText()], { type: "text/csv" }));
  make("a", { href, download: REVIEWS_FILE }).click();
  tell(`${count(allMarks().length, "mark")} went to your downloads as ${REVIEWS_FILE}. Move it into this report's folder.`);
}

// A spreadsheet may have saved the file as UTF-16 or Windows-1252.
function decoded(bytes) {
  if (bytes[0] === 0xff && bytes[1] === 0xfe) return new TextDecoder("utf-16le").decode(bytes);
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    return new TextDecoder("windows-1252").decode(bytes);
  }
}

// Splits a table into rows of cells, at the separator that its header uses.
function tableOf(text) {
  const separator = text.match(/[,;\t]/)?.[0] ?? ",";
  const cells = new RegExp(`(?:"((?:[^"]|"")*)"|([^${separator}\\r\\n]*))(${separator}|\\r\\n?|\\n|$)`, "g");
  const rows = [[]];
  for (const [, inQuotes, bare, ending] of text.matchAll(cells)) {
    rows.at(-1).push(inQuotes?.replaceAll('""', '"') ?? bare);
    if (ending !== separator) rows.push([]);
  }
  return rows;
}

function markOfRow(cells) {
  const seconds = (column) => {
    const value = Number(cells[column].trim().replace(",", ".") || NaN);
    if (!Number.isFinite(value) || value < 0) throw new Error(`${column} is “${cells[column]}”; give a number of seconds`);
    return value;
  };
  const [start, end] = [seconds("start_seconds"), seconds("end_seconds")];
  if (end <= start) throw new Error(`it ends at ${end}, which is not after its start`);
  const verdict = Object.keys(VERDICT_NAMES).find((known) => classKey(known) === classKey(cells.verdict));
  if (!verdict) throw new Error(`verdict is “${cells.verdict}”; use confirmed, false_alarm or missed`);
  return { start, end, verdict, label: verdict === "false_alarm" ? "" : cells.label.trim() };
}

// Reads the rows of a reviews file, each as a video's id, its path and a mark.
function reviewsIn(text) {
  const [header, ...rows] = tableOf(text.trimStart());
  const places = COLUMNS.map((column) => header.findIndex((name) => classKey(name) === classKey(column)));
  const absent = COLUMNS.find((column, at) => places[at] < 0 && !["path", "label"].includes(column));
  if (absent) throw new Error(`it has no column “${absent}”; choose a file that a report has saved`);
  return rows.flatMap((row, at) => {
    if (row.every((cell) => !cell.trim())) return [];
    const cells = Object.fromEntries(COLUMNS.map((column, number) => [column, unprotectedText(row[places[number]] ?? "")]));
    try {
      return [{ id: cells.video, path: cells.path, mark: markOfRow(cells) }];
    } catch (error) {
      throw new Error(`in row ${at + 2}, ${error.message}`);
    }
  });
}

// Two reports' ways to one video differ only in how they begin.
function maySharePlace(path, otherPath) {
  const [a, b] = [path, otherPath].map((each) => `/${each.replaceAll("\\", "/").replace(/^(\.\.?\/)+/, "")}`);
  return !path || !otherPath || a.endsWith(b) || b.endsWith(a);
}

// Adds a file's marks to the page's. Where they overlap, the file's hold.
async function loadReviews(file) {
  let reviews;
  try {
    if (file.size > LARGEST_FILE_BYTES) throw new Error("it is too large to be a reviews file");
    reviews = reviewsIn(decoded(new Uint8Array(await file.arrayBuffer())));
  } catch (error) {
    return tell(`Nothing was loaded from ${file.name}: ${error.message}.`, true);
  }
  const byId = new Map(videos.map((video) => [video.id, video]));
  const changes = new Map();
  const leftOut = [];
  for (const { id, path, mark } of reviews) {
    const video = byId.get(id) ?? byId.get(id.trim());
    if (video && mark.start < video.duration && maySharePlace(path.trim(), video.path)) {
      const own = { ...mark, end: Math.min(mark.end, video.duration) };
      changes.set(video, [...cutOut(changes.get(video) ?? video.marks, own), own]);
    } else {
      leftOut.push(id);
    }
  }
  if (changes.size) changeMarks(changes);
  const loadedText = `Loaded ${count(reviews.length - leftOut.length, "mark")}.`;
  afterMarking(loadedText);
  if (leftOut.length) {
    tell(`${loadedText} Left out ${grouped(leftOut.length)} of other footage, such as ${leftOut[0]}: keep that file too.`, true);
  }
}

// Spells the file's path for a shell, from the folder above this page's.
function reviewsPath() {
  const [folder = ""] = location.pathname.split("/").slice(-2);
  let path = `${folder || "."}/${REVIEWS_FILE}`;
  try {
    path = decodeURIComponent(path);
  } catch {
    path = `FOLDER/${REVIEWS_FILE}`; // its name is not UTF-8
  }
  if (path.startsWith("-")) path = `./${path}`;
  return /^[\w./-]+$/.test(path) ? path : `'${path.replaceAll("'", "'\\''")}'`;
}

$("reviews-path").textContent = reviewsPath();
$("save").onclick = saveReviews;
$("load").onclick = () => $("reviews-file").click();
$("reviews-file").onchange = ({ target }) => {
  const [file] = target.files;
  target.value = "";
  if (file) loadReviews(file);
};
