// The page's data, as viewer_data.py packs it, and what the user is looking at.
const data = JSON.parse($("data").textContent);
const { videos, scale, levels } = data;
const reviewing = data.command !== "evaluate";

// An item is what can be chosen and played: an event, an annotated incident ("truth") or a mark.
for (const video of videos) {
  video.name ??= video.id;
  video.duration = video.edges.at(-1);
  video.events = video.events.map(([start, end, peakSeconds, label, peak, lowest, highest, shares, box]) => (
    { kind: "event", video, start, end, peakSeconds, label, peak, lowest, highest, shares, box }
  )).sort(byStart);
  video.truth = video.truth.map(([start, end, label]) => ({ kind: "truth", video, start, end, label }));
  video.pieces = video.pieces.map(([start, end, url, kind]) => ({ start, end, url, kind }));
  video.stills = video.stills.map(([seconds, url]) => ({ seconds, url }));
  video.marks = [];
}

const state = {
  video: null,
  item: null, // the chosen one of that video, if any
  now: 0, // the playhead, which moves even where there is no footage
  threshold: data.threshold, // null for a file of scores, until the slider is moved
  tab: reviewing && videos.some((video) => video.events.some((event) => event.shares)) ? "events" : "videos",
};

function isRaised(event) {
  return state.threshold !== null && event.lowest <= state.threshold && state.threshold <= event.highest;
}

const raisedIn = (video) => video.events.filter(isRaised);
const isFound = (incident) => raisedIn(incident.video).some((event) => overlap(event, incident));
const nearestStill = (video, seconds) => best(video.stills, (still) => -Math.abs(still.seconds - seconds));

// Gives the date and time of a moment in the camera's own zone, whatever the reader's is.
function wallClock(video, seconds) {
  if (!video.startTime) return "";
  const local = new Date(Date.parse(`${video.startTime.slice(0, 23)}Z`) + 1000 * seconds);
  return local.toISOString().slice(0, 19).replace("T", " ");
}

function timeZone(video) {
  const offset = video.startTime?.slice(23);
  return offset ? `UTC${offset.replace("+00:00", "")}` : "";
}
