// The timeline: thumbnails, the score curve, and lanes of events, marks and footage.
const timeline = $("timeline");
const TICK_SECONDS = [0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 86400];
const SHORTEST_VIEW_SECONDS = 4;
const STILL_PIXELS = 84;
const DRAG_PIXELS = 6; // a shorter movement is a click
let view = { start: 0, end: 1 }; // what the timeline spans
let drag = null;

const shareOf = (seconds) => (seconds - view.start) / lengthOf(view);
const secondsAt = (share) => view.start + clamp(share, 0, 1) * lengthOf(view);
const sharesOf = (span) => [span.start, span.end].map((seconds) => clamp(shareOf(seconds), 0, 1));
const inView = (spans) => spans.filter((span) => overlap(span, view));

// A curve is drawn in a box 1,000 wide and `levels` high, stretched to fit.
function curveBox(...paths) {
  const margin = levels / 100;
  const viewBox = `0 ${-margin} 1000 ${levels + 2 * margin}`;
  const drawn = paths.map(([kind, d]) => d && make("path", { class: kind, d }));
  return make("svg", { viewBox, preserveAspectRatio: "none", "aria-hidden": true }, ...drawn);
}

// Steps too narrow to see are merged into their highest.
function stairs(edges, values, { start, end }) {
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

function scorePaths(video, span) {
  const line = stairs(video.edges, video.scores, span);
  return [["area", line && `${line}V${levels}H0Z`], ["curve", line]];
}

function placeStyle(span) {
  const [left, right] = sharesOf(span);
  return `left:${percent(left)};width:${percent(right - left)}`;
}

// Draws spans as bars. Of several that begin in one pixel, one is enough.
function lane(kind, spans, textOf = () => "") {
  const node = make("div", { class: `lane ${kind}` });
  const width = timeline.clientWidth;
  let lastPixel;
  for (const span of inView(spans)) {
    const pixel = sharesOf(span).map((share) => Math.round(share * width)).join();
    if (pixel === lastPixel && span !== state.item) continue;
    lastPixel = pixel;
    const bar = make("span", { style: placeStyle(span), title: textOf(span), class: span.verdict ?? "" }, textOf(span));
    bar.classList.toggle("chosen", span === state.item);
    if (span.video) bar.item = span;
    node.append(bar);
  }
  return node;
}

function clusterRuns({ clusters, edges }) {
  const runs = [];
  clusters.forEach((cluster, at) => {
    if (cluster && clusters[at - 1]) runs.at(-1).end = edges[at + 1];
    else if (cluster) runs.push({ start: edges[at], end: edges[at + 1] });
  });
  return runs;
}

// Each place shows the nearest thumbnail. One from well outside it is faded, and says when it is from.
function strip(video) {
  const places = Math.max(Math.round(timeline.clientWidth / STILL_PIXELS), 1);
  const reachSeconds = Math.max(lengthOf(view) / places, 2);
  const cells = Array.from({ length: places }, (_, place) => {
    const seconds = secondsAt((place + 0.5) / places);
    const still = nearestStill(video, seconds);
    const isFar = Math.abs(still.seconds - seconds) > reachSeconds;
    return make("div", { class: isFar ? "far" : "" },
      make("img", { src: still.url, alt: "" }),
      isFar && make("span", {}, clock(still.seconds, 0)));
  });
  return make("div", { class: "strip" }, ...cells);
}

// A camera's own threshold holds until the slider passes it.
const thresholdOf = (video) => (state.threshold === null ? null : Math.max(state.threshold, video.threshold ?? 0));

function plot(video) {
  const across = (share) => `M0 ${levels * (1 - share)}H1000`;
  const shade = (span) => {
    const [left, right] = sharesOf(span);
    return `M${1000 * left} 0H${1000 * right}V${levels}H${1000 * left}Z`;
  };
  const marks = [0, 0.5, 1];
  const scoreAt = (share) => Number((scale[0] + share * (scale[1] - scale[0])).toPrecision(2));
  const curves = curveBox(
    ["grid", marks.map(across).join("")],
    ["alarmed", inView(raisedIn(video)).map(shade).join("")],
    ["curve attention", video.attention && stairs(video.edges, video.attention, view)],
    ...scorePaths(video, view),
    ["threshold", state.threshold !== null && across(thresholdOf(video))]);
  const labels = marks.map((share) => make("span", { style: `top:${percent(1 - share)}` }, `${scoreAt(share)}`));
  return make("div", { class: "plot" }, curves, ...labels);
}

function axis() {
  const mostTicks = timeline.clientWidth / 80;
  const step = TICK_SECONDS.find((seconds) => lengthOf(view) / seconds <= mostTicks) ?? lengthOf(view);
  const node = make("div", { class: "axis" });
  for (let tick = Math.ceil(view.start / step); tick * step <= view.end; tick++) {
    node.append(make("span", { style: `left:${percent(shareOf(tick * step))}` }, clock(tick * step, step < 1 ? 1 : 0)));
  }
  return node;
}

function drawTimeline() {
  const { video } = state;
  const footage = footageOf(video);
  const isPartial = footage.length > 0 && footage.some((piece) => piece.start > 0 || piece.end < video.duration);
  const markText = (mark) => (isAlarmFalse(mark) ? labelOf(mark) : `${labelOf(mark)}, ${mark.verdict}`);
  const tracks = [
    video.stills.length && !video.snapshot && strip(video), // one snapshot would pass for every moment
    isPartial && lane("footage thin", footage),
    plot(video),
    state.threshold !== null && lane("event", raisedIn(video), (event) => event.label),
    video.truth.length && lane("truth", video.truth, (incident) => `${labelOf(incident)}, ground truth`),
    video.clusters && lane("cluster thin", clusterRuns(video)),
    reviewing && lane("marks", video.marks, markText),
    axis(),
  ];
  $("tracks").replaceChildren(...tracks.filter(Boolean));
  const keys = [
    ["score", "score", true],
    ["threshold", "threshold", state.threshold !== null],
    ["event", "event", state.threshold !== null],
    ["truth", "ground truth", video.truth.length],
    ["attention", "attention", video.attention],
    ["cluster", "anomalous cluster", video.clusters],
    ["footage", "footage in this folder", isPartial],
  ];
  const shown = keys.filter(([, , isShown]) => isShown);
  $("legend").replaceChildren(...shown.map(([kind, name]) => make("span", { class: kind }, name)));
  $("zoom-out").disabled = lengthOf(view) >= video.duration;
  $("zoom-in").disabled = lengthOf(view) <= SHORTEST_VIEW_SECONDS;
}

function drawPlayhead() {
  const { video, now } = state;
  if (now < view.start || now > view.end) zoom(1);
  const step = clamp(video.edges.findLastIndex((edge) => edge <= now), 0, video.scores.length - 1);
  const score = scale[0] + (video.scores[step] / levels) * (scale[1] - scale[0]);
  const parts = [clock(now), wallClock(video, now), `score ${figure(score)}`, sourceAt(now)?.kind];
  $("playhead").style.left = percent(shareOf(now));
  $("readout").textContent = parts.filter(Boolean).join(" · ");
  timeline.setAttribute("aria-valuenow", now.toFixed(3));
  timeline.setAttribute("aria-valuetext", $("readout").textContent);
}

function zoom(factor) {
  const { video, now } = state;
  const seconds = Math.min(Math.max(lengthOf(view) * factor, SHORTEST_VIEW_SECONDS), video.duration);
  const start = clamp(now - seconds / 2, 0, video.duration - seconds);
  view = { start, end: Math.max(start + seconds, now) };
  drawTimeline();
  drawPlayhead();
}

// Shades the span that is about to be marked, or none.
function drawSweep(span) {
  $("sweep").hidden = !span;
  if (span) $("sweep").style.cssText = placeStyle(span);
}

const between = (a, b) => ({ start: Math.min(a, b), end: Math.max(a, b) });

function pointedSeconds(event) {
  const { left, width } = timeline.getBoundingClientRect();
  return secondsAt((event.clientX - left) / width);
}

timeline.onpointerdown = (event) => {
  if (event.button) return;
  timeline.setPointerCapture(event.pointerId);
  const marks = reviewing && !event.target.closest(".strip, .axis");
  drag = { x: event.clientX, seconds: pointedSeconds(event), item: event.target.item, marks, hasMoved: false };
  if (!drag.item) scrub(drag.seconds);
};

timeline.onpointermove = (event) => {
  if (!drag) return;
  drag.hasMoved ||= Math.abs(event.clientX - drag.x) >= DRAG_PIXELS;
  if (!drag.hasMoved) return;
  pause();
  scrub(pointedSeconds(event));
  if (drag.marks) drawSweep(between(drag.seconds, state.now));
};

timeline.onpointerup = (event) => {
  if (drag?.hasMoved && drag.marks) askForMissed(between(drag.seconds, pointedSeconds(event)));
  else if (drag?.item && !drag.hasMoved) playItem(drag.item);
  drag = null;
};

timeline.onpointercancel = () => {
  drag = null;
  drawSweep(null);
};

$("zoom-in").onclick = () => zoom(0.5);
$("zoom-out").onclick = () => zoom(2);
window.addEventListener("resize", drawTimeline);
