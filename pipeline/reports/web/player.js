// The player. A video's footage comes in pieces: clips and previews from this folder, or a verified original.
// Nothing else is ever loaded, since a page cannot tell whether a file that it finds by name is the right one.
const player = $("player");
const INTO_FRAME_SECONDS = 0.002; // a frame's rounded start can fall in the one before
let loaded = null; // the piece in the player
let isPlaying = false; // stays true while one piece gives way to the next
let stopSeconds = Infinity;
let animation;

const footageOf = (video) => video.pieces.filter((piece) => !piece.hasFailed);
const sourceAt = (seconds) => footageOf(state.video).find((piece) => holds(piece, seconds));

function whyNoFootage(video) {
  if (video.problem) return video.problem;
  if (video.pieces.some((piece) => piece.hasFailed && holds(piece, state.now))) {
    return "This footage is missing, or this browser cannot play it. Copy the report's whole folder, not the page alone.";
  }
  if (data.command === "watch") return "The clip ends before this moment.";
  const isInEvent = video.events.some((event) => event.shares && holds(event, state.now));
  const withClips = isInEvent && data.command === "detect" ? ", or run detect with --clips" : "";
  return `This folder holds no footage of this moment. Use “Open originals”${withClips}.`;
}

// Draws what was watched, and the box of the event under the playhead. The overlay has the picture's own
// size, so the browser fits both into the screen in the same way.
function drawOverlay() {
  const { video, now } = state;
  const picture = $("snapshot");
  let [width, height] = [player.videoWidth, player.videoHeight];
  if (!loaded) [width, height] = picture.hidden ? [0, 0] : [picture.naturalWidth, picture.naturalHeight];
  const outline = ([left, top, right, bottom]) =>
    `M${left * width} ${top * height}H${right * width}V${bottom * height}H${left * width}Z`;
  const paths = [];
  if (video.area) {
    const { region, ignore } = video.area;
    paths.push(["unwatched", outline([0, 0, 1, 1]) + outline(region)]);
    paths.push(...ignore.map((part) => ["ignored", outline(part)]), ["region", outline(region)]);
  }
  const box = video.events.find((event) => event.box && holds(event, now))?.box;
  if (box) paths.push(["box", outline(box)]);
  $("overlay").setAttribute("viewBox", `0 0 ${width} ${height}`);
  $("overlay").replaceChildren(...(width ? paths : []).map(([kind, d]) => make("path", { class: kind, d })));
}

function load(piece) {
  const { video } = state;
  if (piece !== loaded) {
    loaded = piece;
    if (piece) player.src = piece.url;
    else player.removeAttribute("src");
    player.load();
  }
  player.hidden = !piece;
  $("message").hidden = Boolean(piece);
  $("message").textContent = piece ? "" : whyNoFootage(video);
  $("snapshot").hidden = Boolean(piece) || !video.snapshot;
  if (!$("snapshot").hidden) $("snapshot").src = video.snapshot;
}

function movePlayhead(seconds) {
  state.now = clamp(seconds, 0, Math.max(state.video.duration - INTO_FRAME_SECONDS, 0));
  drawPlayhead();
  drawOverlay();
  noteAddress();
}

function seek(seconds) {
  movePlayhead(seconds);
  load(sourceAt(state.now));
  drawOverlay();
  if (!loaded || !player.readyState) return; // it comes back here once the piece has loaded
  player.currentTime = state.now - loaded.start;
  if (isPlaying) player.play().catch(() => {}); // the next seek may interrupt it
}

// Moves the playhead at the user's wish. An item that it lands in becomes the chosen one.
function scrub(seconds) {
  stopSeconds = Infinity;
  seek(seconds);
  if (!loaded) pause();
  if (state.item && holds(state.item, state.now)) return;
  const under = queue.items.find((item) => item.video === state.video && holds(item, state.now));
  if (under) choose(under);
}

function pause() {
  isPlaying = false;
  player.pause();
  cancelAnimationFrame(animation);
  $("play").textContent = "Play";
}

// Goes to the first footage from `seconds` on, and says whether there is any before the stop.
function seekFootage(seconds) {
  const starts = footageOf(state.video).filter((piece) => piece.end > seconds).map((piece) => piece.start);
  const next = Math.max(Math.min(...starts) + INTO_FRAME_SECONDS, seconds);
  if (next >= Math.min(stopSeconds, state.video.duration)) return false;
  seek(next);
  return true;
}

// Plays from the playhead until `end`, passing over what there is no footage of.
function play(end = Infinity) {
  [isPlaying, stopSeconds] = [true, end];
  $("play").textContent = "Pause";
  cancelAnimationFrame(animation);
  animation = requestAnimationFrame(animate);
  if (!seekFootage(state.now)) pause();
}

function togglePlay() {
  if (isPlaying) return pause();
  // An event opens on its peak, which may be its last moment.
  const { item, now } = state;
  if (item?.kind === "event" && now === item.peakSeconds + INTO_FRAME_SECONDS) return playItem(item);
  const isAtEnd = footageOf(state.video).every((piece) => piece.end - state.now < 0.1);
  if (isAtEnd && loaded) seek(0);
  play();
}

function animate() {
  animation = requestAnimationFrame(animate);
  follow();
}

// Keeps the playhead with the player, and goes on to the next piece.
function follow() {
  if (!isPlaying || !loaded || !player.readyState || player.seeking) return;
  const seconds = player.ended ? loaded.end : loaded.start + player.currentTime;
  if (seconds >= stopSeconds) {
    pause();
    seek(stopSeconds - INTO_FRAME_SECONDS);
  } else if (seconds < loaded.end && sourceAt(seconds) === loaded) {
    movePlayhead(seconds);
  } else if (!seekFootage(seconds + INTO_FRAME_SECONDS)) {
    pause();
    movePlayhead(Math.min(seconds, loaded.end - INTO_FRAME_SECONDS));
  }
}

function giveUpPiece() {
  if (!loaded) return;
  loaded.hasFailed = true;
  drawTimeline();
  seek(state.now);
  if (!loaded) pause();
}

player.onloadedmetadata = () => seek(state.now);
player.onerror = giveUpPiece;
player.ontimeupdate = player.onended = follow; // a hidden tab gets no animation frames
player.onresize = $("snapshot").onload = drawOverlay;
player.onclick = $("play").onclick = togglePlay;
$("speed").onchange = () => {
  player.defaultPlaybackRate = player.playbackRate = Number($("speed").value);
};
$("full-screen").onclick = () => (document.fullscreenElement ? document.exitFullscreen() : $("viewer").requestFullscreen());
