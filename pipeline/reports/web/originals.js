// Opening the original videos. A file that the user hands over can be read, and so is known by its content.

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

async function openOriginals(files) {
  const strangers = [];
  for (const file of files) {
    const sha256 = await sha256Of(file).catch(() => null); // a folder cannot be read
    const own = videos.filter(({ signature }) => signature?.[0] === file.size && signature[1] === sha256);
    if (!own.length) strangers.push(file.name);
    for (const video of own) {
      video.pieces.unshift({ start: 0, end: video.duration, url: URL.createObjectURL(file), kind: "original" });
    }
  }
  const opened = `Opened ${count(files.length - strangers.length, "original")}.`;
  const others = strangers.length > 1 ? ` and ${grouped(strangers.length - 1)} more` : "";
  if (strangers.length) tell(`${opened} Not footage of this report: ${strangers[0]}${others}.`, true);
  else tell(opened);
  drawTimeline();
  seek(state.now);
}

$("open").hidden ||= !crypto.subtle; // a page from plain HTTP has none
$("open").onclick = () => $("original-files").click();
$("original-files").onchange = ({ target }) => {
  openOriginals([...target.files]);
  target.value = "";
};
