// Reviewing: a verdict on the chosen event, a new name for it, and marking what was missed.
let missedStart = null; // where M was first pressed
let whenNamed = null; // takes the class that the dialog gives

const classKey = (name) => name.normalize("NFKC").toLowerCase().replace(/[\s_-]+/g, "");
const isJudgeable = (item) => item && item.kind !== "truth";

function knownClasses() {
  const likeliest = state.item?.shares?.map(([name]) => name) ?? [];
  const names = new Set([...likeliest, ...allMarks().map((mark) => mark.label), ...data.classes]);
  return [...names].filter((name) => name && name !== data.unnamed);
}

// Gives a class as the reviews file holds it: spelt as it is known, and empty for an unnamed anomaly.
function savedLabel(name) {
  const tidy = name.replace(/[\s\p{Cc}]+/gu, " ").trim();
  if (classKey(tidy) === classKey(data.unnamed)) return "";
  return knownClasses().find((known) => classKey(known) === classKey(tidy)) ?? tidy;
}

const meansNormal = (name) => ["normal", "falsealarm"].includes(classKey(name));

function drawVerdictButtons() {
  for (const button of $("verdicts").children) button.disabled = !isJudgeable(state.item);
  $("unmark").disabled ||= !markOn(state.item);
}

function drawProgress() {
  const reviewed = queue.raised.filter(markOn).length;
  $("progress").textContent = `${grouped(reviewed)} of ${grouped(queue.raised.length)} reviewed`;
  $("save").disabled = !allMarks().length;
}

// Draws the page anew after its marks changed, and says what was done.
function afterMarking(text) {
  const { item, video } = state;
  if (item?.kind === "mark") state.item = best(video.marks.filter((mark) => overlap(mark, item)), (mark) => overlap(mark, item));
  refresh();
  if (marksAreStored) tell(text);
  else tell(`${text} This browser will not keep marks: save them before you leave.`, true);
}

function judge(verdict, label) {
  const { item } = state;
  const kept = item.verdict === "missed" && verdict === "confirmed" ? "missed" : verdict;
  changeMarks(new Map([[item.video, withVerdict(item, kept, label)]]));
  const done = verdict === "false_alarm" ? "Marked a false alarm." : `Confirmed as ${label || data.unnamed}.`;
  const next = item.kind === "event" && nextUnreviewed();
  const isFinished = item.kind === "event" && !next;
  afterMarking(`${done} ${isFinished ? "All in the list are reviewed: save the reviews." : "Z undoes it."}`);
  if (next) playItem(next);
}

function confirmChosen() {
  const mark = markOn(state.item);
  judge("confirmed", savedLabel(mark && !isAlarmFalse(mark) ? mark.label : state.item.label));
}

function renameChosen() {
  askForClass("What is this event?", (label) => (meansNormal(label) ? judge("false_alarm", "") : judge("confirmed", label)));
}

function unmarkChosen() {
  if (!markOn(state.item)) return;
  changeMarks(new Map([[state.video, withoutVerdict(state.item)]]));
  afterMarking("Unmarked. Z undoes it.");
}

function undo() {
  const step = undoSteps.pop();
  if (!step) return tell("There is nothing to undo.");
  step.before.forEach((marks, video) => storeMarks(video, marks));
  const isOnPage = step.item && (step.item.kind !== "event" || isRaised(step.item));
  if (isOnPage) showItem(step.item);
  else if (step.video !== state.video) openVideo(step.video);
  afterMarking("Undone.");
}

function askForMissed({ start, end }) {
  const { video } = state;
  const span = { start: Number(start.toFixed(3)), end: Number(end.toFixed(3)) };
  forgetMissedStart();
  if (lengthOf(span) < SHORTEST_MARK_SECONDS) return tell("Nothing was marked: a missed event needs a length.");
  drawSweep(span);
  askForClass(`What was missed at ${spanText(span)}?`, (label) => {
    const mark = meansNormal(label) ? { ...span, verdict: "false_alarm", label: "" } : { ...span, verdict: "missed", label };
    changeMarks(new Map([[video, [...cutOut(video.marks, span), mark]]]));
    afterMarking(`Marked ${spanText(span)} as ${VERDICT_NAMES[mark.verdict]}. Z undoes it.`);
  });
}

function markMissedEnd() {
  if (missedStart !== null) return askForMissed(between(missedStart, state.now));
  missedStart = state.now;
  tell(`A missed event begins at ${clock(missedStart)}. Press M again where it ends.`);
}

function forgetMissedStart() {
  missedStart = null;
}

function askForClass(title, then) {
  pause();
  whenNamed = then;
  $("naming-title").textContent = title;
  $("class-name").value = "";
  drawClassChoices();
  $("naming").showModal();
}

function drawClassChoices() {
  const typed = classKey($("class-name").value);
  const choices = knownClasses().filter((name) => classKey(name).includes(typed)).map((name) => {
    const button = make("button", { type: "button", class: "button" }, name);
    button.onclick = () => giveClass(name);
    return button;
  });
  $("class-choices").replaceChildren(...choices);
}

// Completes the start of a known class, or “fig” and Enter would make a class “fig”. Backspace declines.
function completeClassName({ target, inputType, isComposing }) {
  const typed = target.value;
  if (inputType !== "insertText" || isComposing || target.selectionStart < typed.length) return;
  if (knownClasses().some((name) => classKey(name) === classKey(typed))) return;
  const known = knownClasses().find((name) => name.toLowerCase().startsWith(typed.toLowerCase()));
  if (known) target.setRangeText(known.slice(typed.length), typed.length, typed.length, "select");
}

function giveClass(name) {
  $("naming").close();
  leaveControl();
  whenNamed(savedLabel(name));
}

// A key that is held down must not judge events that nobody has seen.
function onChosen(action) {
  return (event) => {
    if (event.repeat) return;
    if (isJudgeable(state.item)) action();
    else tell("Choose an event first. N goes to the next one.");
  };
}

KEYS.c = $("confirm").onclick = onChosen(confirmChosen);
KEYS.x = $("reject").onclick = onChosen(() => judge("false_alarm", ""));
KEYS.r = $("rename").onclick = onChosen(renameChosen);
KEYS.u = $("unmark").onclick = onChosen(unmarkChosen);
KEYS.m = (event) => event.repeat || markMissedEnd();
KEYS.z = undo;
$("class-name").oninput = (event) => {
  drawClassChoices();
  completeClassName(event);
};
$("naming-form").onsubmit = (event) => {
  event.preventDefault();
  giveClass($("class-name").value);
};
$("cancel").onclick = () => $("naming").close();
$("naming").onclose = () => drawSweep(null);
// Another tab of this report has changed the marks.
window.addEventListener("storage", ({ key }) => {
  if (key !== null && !key.includes(data.report)) return;
  readStoredMarks();
  undoSteps.length = 0;
  afterMarking("");
});
window.addEventListener("beforeunload", (event) => {
  if (!marksAreStored && allMarks().length) event.preventDefault();
});
readStoredMarks();
