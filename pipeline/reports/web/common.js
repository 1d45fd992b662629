// Small helpers. Names reach the page only as text nodes and attribute values, never as markup.
const $ = (id) => document.getElementById(id);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const percent = (share) => `${100 * share}%`;
const figure = (score) => (Math.abs(score) < 100 ? score.toFixed(2) : score.toPrecision(3));
const grouped = (number) => number.toLocaleString("en");
const count = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;

// A span is anything with a `start` and an `end` in seconds. The end is excluded.
const lengthOf = (span) => span.end - span.start;
const holds = (span, seconds) => span.start <= seconds && seconds < span.end;
const overlap = (a, b) => Math.max(Math.min(a.end, b.end) - Math.max(a.start, b.start), 0);
const byStart = (a, b) => a.start - b.start;
const spanText = (span) => `${clock(span.start)} – ${clock(span.end)}`;

function clock(seconds, digits = 1) {
  const rounded = Number(seconds.toFixed(digits));
  const minutes = Math.floor(rounded / 60);
  const head = minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}`;
  return `${head}:${(rounded % 60).toFixed(digits).padStart(digits ? 3 + digits : 2, "0")}`;
}

// Returns the first of `items` with the highest `measure`.
function best(items, measure) {
  let [found, highest] = [undefined, -Infinity];
  for (const item of items) {
    const value = measure(item);
    if (value > highest) [found, highest] = [item, value];
  }
  return found;
}

// Makes text comparable whatever its case, accents or width.
const folded = (text) => text.normalize("NFKD").replace(/\p{Mn}/gu, "").toLowerCase();

// Makes an element. Children that are false, null or empty are left out.
function make(tag, attributes = {}, ...children) {
  const node = ["svg", "path"].includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

// Says what has just happened, or what went wrong.
function tell(text, isProblem = false) {
  $("status").textContent = text;
  $("status").classList.toggle("problem", isProblem);
}
