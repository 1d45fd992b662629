// The threshold slider. Python has found the events of each of its steps, so no rule is repeated here.
const thresholdText = (value) => (value === data.threshold ? data.thresholdText : String(value));

function raisedText() {
  if (state.threshold === null) return "Move the slider to see what a threshold would catch.";
  if (!reviewing) return data.caught[data.thresholds.indexOf(state.threshold)];
  const events = count(queue.raised.length, "event");
  const isOwn = state.threshold === data.threshold;
  if (data.command === "watch") return isOwn ? `${events} logged.` : `${events} peak above it.${marksKeptText()}`;
  const where = `${events} in ${count(new Set(queue.raised.map((event) => event.video)).size, "video")}`;
  return isOwn ? `${where}.${marksKeptText()}` : `--threshold ${state.threshold} would raise ${where}.${marksKeptText()}`;
}

// Says what the threshold makes of the footage that has been reviewed.
function marksKeptText() {
  const marks = allMarks();
  const share = (own, noun) => own.length && `${grouped(own.filter(isFound).length)} of ${count(own.length, noun)}`;
  const real = share(marks.filter((mark) => !isAlarmFalse(mark)), "real event");
  const wrong = share(marks.filter(isAlarmFalse), "false alarm");
  return marks.length ? ` Of your marks, it raises ${[real, wrong].filter(Boolean).join(" and ")}.` : "";
}

function drawThreshold() {
  if (!data.thresholds.length) return;
  const text = state.threshold === null ? "none" : thresholdText(state.threshold);
  $("threshold").max = data.thresholds.length - 1;
  $("threshold").value = state.threshold === null ? $("threshold").max : data.thresholds.indexOf(state.threshold);
  $("threshold").setAttribute("aria-valuetext", text);
  $("threshold-value").textContent = text;
  $("reset").disabled = state.threshold === data.threshold;
  $("raised").textContent = raisedText();
}

function setThreshold(value) {
  state.threshold = value;
  tell("");
  const { item, video } = state;
  // The chosen event gives way to what it has grown or shrunk into.
  if (item?.kind === "event") {
    state.item = best(raisedIn(video).filter((event) => overlap(event, item)), (event) => event.peak) ?? null;
  }
  refresh();
}

$("threshold").oninput = ({ target }) => setThreshold(data.thresholds[target.value]);
$("reset").onclick = () => setThreshold(data.threshold);
