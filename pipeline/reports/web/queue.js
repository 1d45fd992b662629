// The order in which N and P go through the items, and J and K through the videos, and the filter on both.
const strongestFirst = videos.flatMap((video) => video.events).sort((a, b) => b.peak - a.peak);
const queue = {
  raised: [], // the events at the threshold, strongest first
  videos: [], // in the list's order
  items: [], // those of the open tab, in order
  listedItems: [], // those of them that pass the filter
};

// On the evaluation page, a video is listed under what the threshold makes of it.
const GROUPS = ["Worst misses", "Worst false alarms", "Closest calls", "Lowest anomalous videos", "Highest normal videos"];

function groupOf(video) {
  const [misses, falseAlarms, right, lowest, highest] = GROUPS;
  const isAnomalous = video.labels.length > 0;
  if (state.threshold === null) return isAnomalous ? lowest : highest;
  const hasEvents = raisedIn(video).length > 0;
  if (!isAnomalous) return hasEvents ? falseAlarms : right;
  return hasEvents && video.truth.every(isFound) ? right : misses;
}

// A video opens at the first of these, so that going on from there passes over none.
function itemsOf(video) {
  if (reviewing) return raisedIn(video);
  const items = [...video.truth, ...raisedIn(video)].sort(byStart);
  const shownFor = [...video.truth, ...items].find((item) => holds(item, video.focus.seconds));
  return shownFor ? [shownFor, ...items.filter((item) => item !== shownFor)] : items;
}

const labelsText = (video) => video.labels && (video.labels.join(" + ") || "normal");

function itemWords(item) {
  const verdict = VERDICT_NAMES[verdictOn(item)] ?? "unreviewed";
  return `${item.video.name} ${labelOf(item)} ${reviewing ? verdict : ""} ${wallClock(item.video, item.start)}`;
}

function videoWords(video) {
  const items = [...itemsOf(video), ...video.marks];
  return [video.name, labelsText(video), wallClock(video, 0), ...items.map(itemWords)].join(" ");
}

// Keeps those of `things` that have every word of the filter, in any order.
function filtered(things, wordsOf) {
  const words = folded($("filter").value).split(/[\s,]+/).filter(Boolean);
  if (!words.length) return things;
  return things.filter((thing) => {
    const text = folded(wordsOf(thing));
    return words.every((word) => text.includes(word));
  });
}

const listedVideos = () => filtered(queue.videos, videoWords);

function orderQueue() {
  queue.raised = strongestFirst.filter(isRaised);
  queue.videos = reviewing ? videos : GROUPS.flatMap((group) => videos.filter((video) => groupOf(video) === group));
  if (state.tab === "videos") {
    queue.items = queue.videos.flatMap(itemsOf);
    queue.listedItems = listedVideos().flatMap(itemsOf);
  } else {
    queue.items = state.tab === "events" ? queue.raised : allMarks();
    queue.listedItems = filtered(queue.items, itemWords);
  }
}

// Finds the neighbour of `current` among `listed`, even if the filter has since hidden `current` itself.
function neighbour(all, listed, current, direction) {
  const isListed = new Set(listed);
  const place = all.indexOf(current);
  if (direction > 0) return all.slice(place + 1).find((each) => isListed.has(each));
  return all.slice(0, Math.max(place, 0)).findLast((each) => isListed.has(each));
}

function nextItem(direction) {
  if (state.tab !== "videos" || queue.items.includes(state.item)) {
    return neighbour(queue.items, queue.listedItems, state.item, direction);
  }
  const place = queue.videos.indexOf(state.video);
  const onward = new Set(direction > 0 ? queue.videos.slice(place) : queue.videos.slice(0, place));
  return queue.listedItems.filter((item) => onward.has(item.video)).at(direction > 0 ? 0 : -1);
}

const nextVideo = (direction) => neighbour(queue.videos, listedVideos(), state.video, direction);

// Finds the next event without a verdict, and from the end goes round to those that were passed over.
function nextUnreviewed() {
  const waiting = queue.listedItems.filter((item) => !markOn(item));
  return neighbour(queue.items, waiting, state.item, 1) ?? waiting[0];
}
