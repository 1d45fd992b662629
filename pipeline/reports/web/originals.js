// Opening the original videos. A file that the user hands over can be read, and so is known by its content.
const CLOCK_TOLERANCE_SECONDS = 0.5;

// Takes a file's signature, as signature.py does.
async function sha256Of(file) {
  const { samples, sampleBytes } = data.signature;
  const parts = Array.from({ length: samples }, (_, number) => {
    const start = Math.floor((Math.max(file.size - sampleBytes, 0) * number) / (samples - 1));
    return file.slice(start, start + sampleBytes);
  });
  const digest = await crypto.subtle.digest("SHA-256", await new Blob(parts).arrayBuffer());
  return [...new Uint8Array(digest)].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

// Says whether the browser would show each frame of a file at its time on the timeline.
async function playsInStep(url, video) {
  const probe = make("video", { src: url, preload: "auto" });
  await new Promise((resolve) => (probe.onloadeddata = probe.onerror = resolve));
  // With a codec that it lacks, a browser may load the sound alone and report no error. And it may count from
  // timestamp zero, where other players count from the first frame.
  const offSeconds = Math.max(probe.currentTime, Math.abs(probe.duration - video.duration));
  const isInStep = probe.videoWidth > 0 && offSeconds < CLOCK_TOLERANCE_SECONDS;
  probe.removeAttribute("src");
  probe.load(); // frees its decoder
  return isInStep;
}

async function openOriginals(files) {
  const [strangers, unplayable] = [[], []];
  for (const file of files) {
    const sha256 = await sha256Of(file).catch(() => null); // it may be unreadable
    const own = videos.filter(({ signature }) => signature?.[0] === file.size && signature[1] === sha256);
    const url = URL.createObjectURL(file);
    if (!own.length) strangers.push(file.name);
    else if (!(await playsInStep(url, own[0]))) unplayable.push(file.name);
    else own.forEach((video) => video.pieces.unshift({ start: 0, end: video.duration, url, kind: "original" }));
  }
  const some = (names) => (names.length > 1 ? `${names[0]} and ${grouped(names.length - 1)} more` : names[0]);
  const sentences = [`Opened ${count(files.length - strangers.length - unplayable.length, "original")}.`];
  if (strangers.length) sentences.push(`Not footage of this report: ${some(strangers)}.`);
  if (unplayable.length) sentences.push(`This browser cannot play in step with the scores: ${some(unplayable)}.`);
  tell(sentences.join(" "), sentences.length > 1);
  drawTimeline();
  seek(state.now);
}

$("open").hidden ||= !crypto.subtle; // a page from plain HTTP has none
$("open").onclick = () => $("original-files").click();
$("original-files").onchange = ({ target }) => {
  openOriginals([...target.files]);
  target.value = "";
};
