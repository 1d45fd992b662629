// What is on show: choosing a video and an item, and keeping the page's parts in step with that.

function drawHeading(video) {
  $("name").textContent = video.name;
  const facts = [
    video.startTime && `from ${wallClock(video, 0)} ${timeZone(video)}`.trim(),
    `${clock(video.duration)} long`,
    `score ${figure(video.score)}`,
    video.labels && `labelled ${labelsText(video)}`,
    video.area && `watched with ${video.area.text}`,
    video.damage && `damaged: ${video.damage}`,
  ];
  $("about").textContent = facts.filter(Boolean).join(" · ");
  $("note").textContent = video.note ?? "";
  timeline.setAttribute("aria-valuemax", video.duration);
}

function itemPill(item) {
  if (item.kind === "truth" && state.threshold !== null) {
    return isFound(item) ? make("b", { class: "pill confirmed" }, "found") : make("b", { class: "pill alarm" }, "missed");
  }
  return verdictOn(item) && verdictPill(verdictOn(item));
}

function itemDetails(item) {
  const shares = item.shares?.length > 1 && item.shares.map(([name, share]) => `${name} ${Math.round(100 * share)}%`);
  const what = { event: item.peak !== undefined && `peak ${figure(item.peak)}`, truth: "ground truth", mark: "your mark" };
  const texts = [wallClock(item.video, item.start), `${spanText(item)} · ${what[item.kind]}`, shares && shares.join(", ")];
  return [
    make("p", { class: "line" }, make("bdi", {}, labelOf(item)), itemPill(item)),
    ...texts.filter(Boolean).map((text) => make("small", {}, text)),
  ];
}

function drawChosen() {
  const { item } = state;
  const place = queue.listedItems.indexOf(item);
  const total = queue.listedItems.length;
  const noun = state.tab === "marks" ? "mark" : "event";
  $("position").textContent = place < 0 ? count(total, noun) : `${grouped(place + 1)} of ${grouped(total)}`;
  const none = raisedIn(state.video).length ? "No event is chosen." : "This video has no events.";
  $("chosen").replaceChildren(...(item ? itemDetails(item) : [make("small", {}, none)]));
  if (reviewing) drawVerdictButtons();
}

// Draws everything that depends on the threshold, the filter, the tab or the marks.
function refresh() {
  orderQueue();
  drawThreshold();
  drawList();
  choose(state.item);
  if (reviewing) drawProgress();
}

function choose(item) {
  state.item = item ?? null;
  drawChosen();
  drawTimeline();
  scrollToChosen();
  noteAddress();
}

function show(video, item, seconds) {
  pause();
  if (video !== state.video) {
    state.video = video;
    view = { start: 0, end: video.duration };
    drawHeading(video);
    if (reviewing) forgetMissedStart();
  }
  choose(item);
  seek(seconds);
}

function showItem(item) {
  show(item.video, item, (item.peakSeconds ?? item.start) + INTO_FRAME_SECONDS);
}

function playItem(item) {
  show(item.video, item, item.start + INTO_FRAME_SECONDS);
  play(item.end);
}

function openVideo(video) {
  const [first] = itemsOf(video);
  if (first && reviewing) showItem(first);
  else show(video, first, video.focus.seconds + INTO_FRAME_SECONDS);
}

// Opens the top of the list, and says whether it has one.
function openFirstListed() {
  const [first] = state.tab === "videos" ? listedVideos() : queue.listedItems;
  if (first && state.tab === "videos") openVideo(first);
  else if (first) showItem(first);
  return Boolean(first);
}

function stepItem(direction) {
  const item = nextItem(direction);
  tell(item ? "" : `There is nothing ${direction > 0 ? "after" : "before"} this in the list.`);
  if (item) playItem(item);
}

function stepVideo(direction) {
  const video = nextVideo(direction);
  tell(video ? "" : `This is the ${direction > 0 ? "last" : "first"} video.`);
  if (video) openVideo(video);
}

$("next").onclick = () => stepItem(1);
$("previous").onclick = () => stepItem(-1);
$("filter").oninput = () => {
  refresh();
  if ($("filter").value.trim()) openFirstListed();
};
for (const button of $("tabs").children) {
  button.onclick = () => {
    state.tab = button.dataset.tab;
    refresh();
    if (!lines.some(({ thing }) => thing === chosenThing())) openFirstListed();
  };
}
