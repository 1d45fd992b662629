// The keyboard. review.js adds its own keys.
const KEYS = {
  " ": togglePlay,
  enter: () => state.item && playItem(state.item),
  arrowleft: (event) => scrub(state.now - (event.shiftKey ? 10 : 1)),
  arrowright: (event) => scrub(state.now + (event.shiftKey ? 10 : 1)),
  n: () => stepItem(1),
  p: () => stepItem(-1),
  j: () => stepVideo(1),
  k: () => stepVideo(-1),
  f: () => $("filter").select(),
  "+": () => zoom(0.5),
  "=": () => zoom(0.5),
  "-": () => zoom(2),
};
const SIGNS_BY_CODE = { Equal: "+", Minus: "-" };

// A key is its letter, wherever the layout has put it. On a layout without Latin letters, it is its place.
function keyName({ key, code }) {
  const typed = key.toLowerCase();
  if (Object.hasOwn(KEYS, typed)) return typed;
  const isForeign = /[^ -~]/.test(key) || ["Dead", "Process", "Unidentified"].includes(key);
  if (isForeign && code.startsWith("Key")) return code.slice(3).toLowerCase();
  return /^[a-z]$/.test(typed) ? typed : SIGNS_BY_CODE[code];
}

// Says whether the focused control, or the page's scrolling, has a use of its own for a key.
function isTaken({ target }, name) {
  if (target.closest("dialog, input[type=search]")) return true;
  if (name.startsWith("arrow")) return target.matches("input, select");
  if (name !== " " && name !== "enter") return false;
  return target.matches("button, summary, select, a") || $("screen").getBoundingClientRect().top > innerHeight;
}

const leaveControl = () => timeline.focus({ preventScroll: true });

document.onkeydown = (event) => {
  if (event.target === $("filter") && ["Enter", "Escape"].includes(event.key) && !event.isComposing) {
    leaveControl();
    return;
  }
  const name = keyName(event);
  const isUndo = name === "z" && !event.shiftKey;
  const isShortcut = event.altKey || ((event.ctrlKey || event.metaKey) && !isUndo);
  if (!KEYS[name] || isShortcut || isTaken(event, name)) return;
  event.preventDefault();
  KEYS[name](event);
  if (!document.fullscreenElement) $("screen").scrollIntoView({ block: "nearest" });
};

// After a click, Space should play rather than press the same button again.
document.addEventListener("click", (event) => {
  if (event.detail && event.target.closest("button") && !document.querySelector("dialog[open]")) leaveControl();
});
