// The list of events, videos or marks. Only the rows in sight exist, as there may be tens of thousands.
const ROW_PIXELS = 60;
const HEADING_PIXELS = 28;
const SPARE_PIXELS = 600;
let lines = []; // each has a `top`, and a `heading` or the `thing` that its row shows

const chosenThing = () => (state.tab === "videos" ? state.video : state.item);

function row(still, title, details, pill) {
  // A long name loses its front, which many videos share.
  const name = make("span", { class: "title" }, make("bdi", {}, title));
  return make("button", { class: "row", title },
    still ? make("img", { src: still.url, alt: "" }) : make("i"),
    make("span", {}, name, ...details),
    pill);
}

function verdictPill(verdict) {
  return make("b", { class: `pill ${verdict}` }, VERDICT_NAMES[verdict]);
}

function itemRow(item) {
  const { video } = item;
  const own = video.stills.filter((still) => holds(item, still.seconds));
  const still = video.snapshot ? video.stills[0] : nearestStill({ stills: own }, item.peakSeconds ?? item.start);
  const verdict = verdictOn(item);
  const details = [
    make("small", { class: "title" }, make("bdi", {}, video.name)),
    make("small", {}, wallClock(video, item.start) || spanText(item)),
  ];
  const pill = verdict ? verdictPill(verdict) : make("b", { class: "pill alarm" }, figure(item.peak));
  const node = row(still, labelOf(item), details, pill);
  node.title = video.name;
  node.onclick = () => playItem(item);
  return node;
}

function videoRow(video) {
  const raised = raisedIn(video);
  const names = [...new Set(raised.map(labelOf))].join(", ") || "no events";
  const detail = [wallClock(video, 0), reviewing ? names : labelsText(video)].filter(Boolean).join(" · ");
  const sparkline = curveBox(...scorePaths(video, { start: 0, end: video.duration }));
  const score = figure(reviewing ? video.score : video.focus.score);
  const pill = make("b", { class: raised.length ? "pill alarm" : "pill" }, score);
  const node = row(nearestStill(video, video.focus.seconds), video.name, [make("small", {}, detail), sparkline], pill);
  node.onclick = () => openVideo(video);
  return node;
}

// Makes the rows that have come into sight, and keeps the others, one of which may have the focus.
function drawRows() {
  const { scrollTop, clientHeight } = $("list");
  const isNear = ({ top }) => top > scrollTop - SPARE_PIXELS && top < scrollTop + clientHeight + SPARE_PIXELS;
  const near = lines.filter(isNear);
  for (const line of near) {
    if (line.heading) line.node ??= make("h3", {}, line.heading);
    else line.node ??= state.tab === "videos" ? videoRow(line.thing) : itemRow(line.thing);
    line.node.style.top = `${line.top}px`;
    line.node.setAttribute("aria-current", !line.heading && line.thing === chosenThing());
  }
  const nodes = new Set(near.map((line) => line.node));
  for (const node of [...$("rows").children]) if (!nodes.has(node)) node.remove();
  near.forEach(({ node }, at) => {
    if (!node.isConnected) $("rows").insertBefore(node, $("rows").children[at] ?? null);
  });
}

function emptyListText() {
  const typed = $("filter").value.trim();
  if (typed) return `Nothing here matches “${typed}”.`;
  if (state.tab === "marks") return "No marks yet. Confirm or reject an event, or drag over the scores to mark a missed one.";
  return "No events at this threshold. Lower it, or look under Videos.";
}

function drawList() {
  lines = [];
  let [top, group] = [0, undefined];
  for (const thing of state.tab === "videos" ? listedVideos() : queue.listedItems) {
    if (!reviewing && groupOf(thing) !== group) {
      group = groupOf(thing);
      lines.push({ top, heading: group });
      top += HEADING_PIXELS;
    }
    lines.push({ top, thing });
    top += ROW_PIXELS;
  }
  $("rows").style.height = `${top}px`;
  $("nothing").textContent = lines.length ? "" : emptyListText();
  const sizes = { events: queue.raised.length, videos: videos.length, marks: allMarks().length };
  for (const button of $("tabs").children) {
    button.setAttribute("aria-pressed", button.dataset.tab === state.tab);
    button.querySelector("span").textContent = grouped(sizes[button.dataset.tab]);
  }
  drawRows();
}

function scrollToChosen() {
  const list = $("list");
  const line = lines.find(({ thing }) => thing && thing === chosenThing());
  if (line) list.scrollTop = clamp(list.scrollTop, line.top + ROW_PIXELS - list.clientHeight, line.top - HEADING_PIXELS);
  drawRows();
}

$("list").onclick = () => tell(""); // what was said of the last event would pass for this one's
$("list").onscroll = drawRows;
new ResizeObserver(drawRows).observe($("list"));
