"use strict";
// Names reach the page only as text nodes and attribute values, never as markup.
const $ = (id) => document.getElementById(id);
const { videos, threshold, scale, levels, mediaVideos } = JSON.parse($("data").textContent);
const [player, timeline] = [$("player"), $("timeline")];
const TICK_SECONDS = [0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400];
const MIN_VIEW_SECONDS = 4;
const EVENT_LANES = 3;
const INTO_FRAME_SECONDS = 0.002; // a frame's rounded start can fall in the one before

let video; // the one on show
let now = 0; // the playhead, which moves even without a player
let view = [0, 1]; // the seconds that the timeline spans
let untried = []; // sources to fall back on

const duration = (item = video) => item.edges.at(-1);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const fraction = (seconds) => (seconds - view[0]) / (view[1] - view[0]);
const percent = (share) => `${100 * share}%`;
const figure = (score) => (Math.abs(score) < 100 ? score.toFixed(2) : score.toPrecision(3));
const eventNames = (item) => [...new Set(item.events.map((event) => event.label))].join(", ");

function clock(seconds, digits = 1) {
  const rounded = Number(seconds.toFixed(digits));
  const minutes = Math.floor(rounded / 60);
  const head = minutes < 60 ? minutes : `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}`;
  return `${head}:${(rounded % 60).toFixed(digits).padStart(digits ? 3 + digits : 2, "0")}`;
}

function make(tag, attributes = {}, ...children) {
  const node = ["svg", "path"].includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

// A curve is drawn in a box 1,000 wide and `levels` high, stretched to fit.
function box(...paths) {
  const margin = levels / 100;
  const viewBox = `0 ${-margin} 1000 ${levels + 2 * margin}`;
  const drawn = paths.map(([kind, d]) => d && make("path", { class: kind, d }));
  return make("svg", { viewBox, preserveAspectRatio: "none", "aria-hidden": true }, ...drawn);
}

// Steps too narrow to see are merged into their highest.
function stairs(edges, values, [start, end]) {
  const x = (seconds) => 1000 * clamp((seconds - start) / (end - start), -0.01, 1.01);
  const steps = [];
  values.forEach((value, at) => {
    if (edges[at + 1] <= start || edges[at] >= end) return;
    const [left, right, last] = [x(edges[at]), x(edges[at + 1]), steps.at(-1)];
    if (last && right - last.left < 2) Object.assign(last, { right, value: Math.max(last.value, value) });
    else steps.push({ left, right, value });
  });
  return steps.map(({ left, right, value }, at) => `${at ? "L" : "M"}${left} ${levels - value}H${right}`).join("");
}

function scorePaths(item, span) {
  const line = stairs(item.edges, item.scores, span);
  return [["area", line && `${line}V${levels}H0Z`], ["curve", line]];
}

function row(still, title, detail, score, alarm, onclick) {
  const breakable = title.split(/(?<=[/_])|(?=\.)/).flatMap((part) => [part, make("wbr")]);
  const node = make("button", { class: "row", title },
    still && make("img", { src: still, alt: "" }),
    make("span", {}, make("bdi", {}, ...breakable), make("small", {}, detail)),
    score !== null && make("b", { class: alarm ? "pill alarm" : "pill" }, figure(score)));
  node.onclick = onclick;
  return node;
}

function drawList() {
  // Sparklines wait until they are scrolled to, as there may be thousands.
  const sparklines = new IntersectionObserver((entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      sparklines.unobserve(target);
      const item = videos.find((other) => other.row === target);
      target.querySelector("svg").replaceWith(box(...scorePaths(item, [0, duration(item)])));
    }
  }, { root: $("list") });
  videos.forEach((item, at) => {
    if (item.group && item.group !== videos[at - 1]?.group) $("list").append(make("h3", {}, item.group));
    const labels = item.labels?.join(" + ") || (item.labels ? "normal" : "");
    const detail = item.group ? labels : eventNames(item) || "no events";
    const score = item.group ? item.focus.score : item.score;
    const alarm = item.group ? threshold !== null && score > threshold : item.eventCount > 0;
    item.row = row(item.stills?.[item.focus.frame], item.id, detail, score, alarm, () => show(item));
    item.row.querySelector("span").append(box());
    item.words = `${item.id} ${labels} ${eventNames(item)}`.toLowerCase();
    $("list").append(item.row);
    sparklines.observe(item.row);
  });
}

function drawEvents() {
  const entry = ({ label, span, peak }) => row(video.stills?.[peak?.frame], label,
    `${clock(span[0])} – ${clock(span[1])}`, peak?.score ?? null, true, () => seek(span[0] + INTO_FRAME_SECONDS));
  const parts = video.truth.length ? [make("h3", {}, "Ground truth"), ...video.truth.map(entry)] : [];
  if (threshold !== null) {
    const cut = video.eventCount > video.events.length;
    parts.push(make("h3", {}, cut ? `Strongest ${video.events.length} of ${video.eventCount} events` : "Events"));
    parts.push(...video.events.map(entry));
    if (!video.eventCount) parts.push(make("p", { class: "empty" }, "None at this threshold."));
  }
  $("events").replaceChildren(...parts);
}

function lane(kind, parts, thin = false) {
  const bars = parts.filter(({ span }) => span[1] > view[0] && span[0] < view[1]).map(({ label, span }) => {
    const [left, right] = span.map((seconds) => clamp(fraction(seconds), 0, 1));
    const style = `left:${percent(left)};width:${percent(right - left)}`;
    return make("span", { style, title: label ?? "" }, label);
  });
  return make("div", { class: `lane ${kind} ${thin ? "thin" : ""}`, style: `--colour:var(--${kind})` }, ...bars);
}

function eventLanes() {
  const lanes = [];
  for (const event of video.events) {
    const free = lanes.find((taken) => taken.at(-1).span[1] <= event.span[0]);
    if (free || lanes.length === EVENT_LANES) (free ?? lanes.at(-1)).push(event);
    else lanes.push([event]);
  }
  return lanes.map((events) => lane("event", events));
}

function clusterRuns() {
  const runs = [];
  video.clusters.forEach((cluster, at) => {
    if (cluster && video.clusters[at - 1]) runs.at(-1).span[1] = video.edges[at + 1];
    else if (cluster) runs.push({ span: video.edges.slice(at, at + 2) });
  });
  return runs;
}

function drawTimeline() {
  const whole = view[1] - view[0] >= duration();
  const partial = video.stretches?.some(([start, end]) => end - start < duration() - 0.01);
  const across = (share) => `M0 ${levels * (1 - share)}H1000`;
  const shade = ({ span }) => {
    const [left, right] = span.map((seconds) => 1000 * clamp(fraction(seconds), 0, 1));
    return `M${left} 0H${right}V${levels}H${left}Z`;
  };
  const plot = make("div", { class: "plot" },
    box(["grid", [0, 0.5, 1].map(across).join("")], ["alarmed", video.events.map(shade).join("")],
      ["curve attention", video.attention && stairs(video.edges, video.attention, view)],
      ...scorePaths(video, view), ["threshold", threshold !== null && across(threshold)]),
    ...[0, 0.5, 1].map((share) => make("span", { style: `top:${percent(1 - share)}` },
      `${Number((scale[0] + share * (scale[1] - scale[0])).toPrecision(2))}`)));
  const step = TICK_SECONDS.find((s) => (view[1] - view[0]) / s <= timeline.clientWidth / 80) ?? duration();
  const axis = make("div", { class: "axis" });
  for (let tick = Math.ceil(view[0] / step); tick * step <= view[1]; tick++) {
    axis.append(make("span", { style: `left:${percent(fraction(tick * step))}` }, clock(tick * step, +(step < 1))));
  }
  const stills = video.strip?.map((frame) =>
    (whole && video.stills[frame] ? make("img", { src: video.stills[frame], alt: "" }) : make("span")));
  $("tracks").replaceChildren(...[
    stills && make("div", { class: "strip" }, ...stills),
    plot,
    ...eventLanes(),
    video.truth.length && lane("truth", video.truth),
    video.clusters && lane("cluster", clusterRuns(), true),
    partial && lane("soft", video.stretches.map((span) => ({ span })), true),
    axis,
  ].filter(Boolean));
  const keys = [
    ["score", "score", true], ["threshold", "threshold", threshold !== null], ["event", "event", video.eventCount],
    ["truth", "ground truth", video.truth.length], ["attention", "attention", video.attention],
    ["cluster", "anomalous cluster", video.clusters], ["soft", "in the preview", partial],
  ];
  $("legend").replaceChildren(...keys.filter((key) => key[2]).map(([kind, name]) =>
    make("span", { class: kind, style: `--colour:var(--${kind})` }, name)));
  $("zoom-out").disabled = whole;
  $("zoom-in").disabled = view[1] - view[0] <= MIN_VIEW_SECONDS;
}

// The overlay has the picture's own size, so the browser fits both into the player in the same way.
function drawArea() {
  const { videoWidth: width, videoHeight: height } = player;
  $("watched").replaceChildren();
  if (!video.area || !width || player.hidden) return;
  const outline = ([left, top, right, bottom]) =>
    `M${left * width} ${top * height}H${right * width}V${bottom * height}H${left * width}Z`;
  const { region, ignore } = video.area;
  $("watched").setAttribute("viewBox", `0 0 ${width} ${height}`);
  $("watched").append(
    make("path", { class: "unwatched", d: outline([0, 0, 1, 1]) + outline(region) }),
    ...ignore.map((part) => make("path", { class: "ignored", d: outline(part) })),
    make("path", { class: "region", d: outline(region) }));
}

function say(text) {
  $("message").textContent = text;
  $("message").hidden = !text;
}

const inGap = () => video.stretches?.every(([start, end]) => now < start || now > end + 0.01);

function movePlayhead(seconds) {
  now = clamp(seconds, 0, duration());
  if (now < view[0] || now > view[1]) return zoom(1);
  const level = video.scores[clamp(video.edges.findLastIndex((edge) => edge <= now), 0, video.scores.length - 1)];
  $("playhead").style.left = percent(fraction(now));
  $("readout").textContent = `${clock(now)} · score ${figure(scale[0] + (level / levels) * (scale[1] - scale[0]))}`;
  timeline.setAttribute("aria-valuenow", now.toFixed(3));
  timeline.setAttribute("aria-valuetext", $("readout").textContent);
  if (!player.hidden) say(inGap() ? "The preview holds only the stretches marked in grey on the timeline." : "");
}

function seek(seconds) {
  movePlayhead(seconds);
  if (player.readyState) player.currentTime = now;
}

function zoom(factor) {
  const width = Math.min(Math.max((view[1] - view[0]) * factor, MIN_VIEW_SECONDS), duration());
  const start = clamp(now - width / 2, 0, duration() - width);
  view = [start, Math.max(start + width, now)];
  drawTimeline();
  movePlayhead(now);
}

function loadNextSource() {
  const source = untried.shift();
  player.hidden = !source;
  $("watched").replaceChildren();
  if (source) {
    player.src = source;
    return;
  }
  player.removeAttribute("src");
  player.load();
  say(video.problem ?? (video.stills
    ? "The video cannot be played. It may have been moved since this report was made."
    : `This browser cannot play the video, and only the first ${mediaVideos} get a preview. Run detect on it alone.`));
}

function show(item) {
  video?.row.removeAttribute("aria-current");
  video = item;
  const { row: own } = video;
  own.setAttribute("aria-current", true);
  const list = $("list");
  list.scrollTop = clamp(list.scrollTop, own.offsetTop + own.offsetHeight - list.clientHeight, own.offsetTop);
  $("name").textContent = video.id;
  $("about").textContent = [
    `score ${figure(video.score)}`,
    clock(duration()),
    video.labels && `labelled ${video.labels.join(" + ") || "normal"}`,
    video.area && `watched with ${video.area.text}`,
    video.stretches && "preview",
    video.damage && `damaged: ${video.damage}`,
  ].filter(Boolean).join(" · ");
  $("note").textContent = video.note;
  timeline.setAttribute("aria-valuemax", duration());
  untried = [...(video.sources ?? [])];
  loadNextSource();
  drawEvents();
  view = [0, duration()];
  drawTimeline();
  movePlayhead(video.focus.seconds + INTO_FRAME_SECONDS);
}

function follow() {
  if (!player.readyState) return;
  movePlayhead(player.currentTime);
  if (player.paused) return;
  if (inGap()) {
    const next = video.stretches.find(([start]) => start > now);
    if (next) seek(next[0] + INTO_FRAME_SECONDS);
    else player.pause();
  }
  requestAnimationFrame(follow);
}

function stepVideo(direction) {
  const listed = videos.filter((item) => item === video || !item.row.hidden);
  const next = listed[listed.indexOf(video) + direction];
  if (next) show(next);
}

function stepEvent(direction) {
  const starts = [...video.events, ...video.truth].map(({ span }) => span[0]).sort((a, b) => direction * (a - b));
  const next = starts.find((start) => direction * (start - now) > 0.05);
  if (next !== undefined) seek(next + INTO_FRAME_SECONDS);
}

function togglePlay() {
  if (!player.paused) player.pause();
  else if (player.readyState) player.play().catch(() => {}); // choosing another video interrupts it
}

const KEYS = {
  " ": togglePlay,
  arrowleft: (event) => seek(now - (event.shiftKey ? 10 : 1)),
  arrowright: (event) => seek(now + (event.shiftKey ? 10 : 1)),
  n: () => stepEvent(1), p: () => stepEvent(-1), j: () => stepVideo(1), k: () => stepVideo(-1),
  "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2),
};

document.onkeydown = (event) => {
  const action = KEYS[event.key.toLowerCase()];
  const owners = event.key === " " ? "input, video, summary, button" : "input";
  const native = event.target.matches(owners) || (event.target === player && event.key.startsWith("Arrow"));
  if (!action || native || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action(event);
};
timeline.onpointerdown = timeline.onpointermove = (event) => {
  if (event.buttons !== 1) return;
  timeline.setPointerCapture(event.pointerId);
  const { left, width } = timeline.getBoundingClientRect();
  seek(view[0] + clamp((event.clientX - left) / width, 0, 1) * (view[1] - view[0]));
};
// After a click, Space should play rather than press the same button again.
document.onclick = (event) => event.detail && event.target.closest("button") && timeline.focus({ preventScroll: true });
$("filter").oninput = ({ target }) => {
  for (const item of videos) item.row.hidden = !item.words.includes(target.value.toLowerCase());
};
$("zoom-in").onclick = KEYS["+"];
$("zoom-out").onclick = KEYS["-"];
// With a codec that it lacks, a browser may load the sound alone and report no error.
player.onloadedmetadata = () => (player.videoWidth ? seek(now) : loadNextSource());
player.onresize = drawArea; // also when a new video's size becomes known
player.onerror = loadNextSource;
player.onplay = follow;
player.onseeking = () => player.readyState && movePlayhead(player.currentTime);
window.onresize = drawTimeline;

drawList();
show(videos[0]);
