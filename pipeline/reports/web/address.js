// The address names the video and the moment, so that a reload or a link comes back to them.
const ADDRESS_EVERY_MILLISECONDS = 200; // browsers refuse a page that changes its address too often
let addressTimer = null;

function addressNow() {
  const { video, item, now, threshold, tab } = state;
  const fields = new URLSearchParams({ video: addressName(video), t: now.toFixed(3), list: tab });
  if (item) fields.set(item.kind, item.start);
  if (threshold !== data.threshold) fields.set("threshold", threshold);
  if ($("filter").value.trim()) fields.set("filter", $("filter").value);
  return `#${fields}`;
}

// Under `watch`, a name is a camera's, which many clips share.
const addressName = (video) => (data.command === "watch" ? video.id : video.name);

// Writes the address once the present action is complete, and then waits before it writes it again.
function noteAddress(delay = 0) {
  addressTimer ??= setTimeout(() => {
    addressTimer = null;
    if (location.hash === addressNow()) return;
    history.replaceState(null, "", addressNow());
    noteAddress(ADDRESS_EVERY_MILLISECONDS);
  }, delay);
}

function openAddress() {
  const fields = new URLSearchParams(location.hash.slice(1));
  if (state.video && !fields.has("video")) return; // a link within the page
  const number = (name) => Number.parseFloat(fields.get(name));
  state.threshold = data.thresholds.includes(number("threshold")) ? number("threshold") : data.threshold;
  if (reviewing && ["events", "videos", "marks"].includes(fields.get("list"))) state.tab = fields.get("list");
  $("filter").value = fields.get("filter") ?? "";
  orderQueue();
  const video = videos.find((each) => addressName(each) === fields.get("video"));
  if (video) {
    const items = [...raisedIn(video), ...video.truth, ...video.marks];
    const named = items.find((item) => item.start === number(item.kind));
    const item = named ?? itemsOf(video).find((each) => holds(each, number("t")));
    if (Number.isFinite(number("t"))) show(video, item, number("t"));
    else openVideo(video);
  } else {
    if (!openFirstListed()) openVideo(queue.videos[0]);
    if (fields.has("video")) tell(`This report has no video “${fields.get("video")}”.`, true);
  }
  refresh();
}

window.addEventListener("hashchange", openAddress);
