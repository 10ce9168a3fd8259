// The open picture, and what buttons and keys do to it. The server decides everything else.

import { Outbox, Refusal, ask } from "./api.js";
import { alarm, element, showClasses, showPicture, showState } from "./panel.js";
import { Pointer } from "./pointer.js";
import { View } from "./view.js";

const POLL = 300; // milliseconds
const UNREACHABLE = "The server does not answer, so new changes are not saved. Keep this tab open.";

const unopened = (number) => ({ number, name: "", size: [1, 1], marks: [], suggestions: [] });
let picture = unopened(0);
let state = { classes: [], threshold: 0.35, pictures: 1, next: null };
let image = null;
let selected = null;
let ownThreshold = null; // once the slider has been moved
let refusal = "";
let changes = 0; // so that an answer from before a change is not shown after it
const images = new Map();

const threshold = () => ownThreshold ?? state.threshold;
const suggestions = () => picture.suggestions.filter(({ score }) => score >= threshold());
const usesDots = () => element("dots").checked;
const scene = () => ({
  ...picture,
  image,
  selected,
  suggestions: suggestions(),
  classes: state.classes,
  dots: usesDots(),
});

function show() {
  showPicture(picture, suggestions().length, threshold());
  view.redraw();
}

function takeState(latest) {
  state = latest;
  showState(state);
  showClasses(state.classes, chooseClass);
  alarm(state.saveError ? `Not saved: ${state.saveError} It keeps trying.` : refusal);
  for (const soon of [state.next, picture.number + 1]) {
    if (soon !== null && soon < state.pictures) imageOf(soon).catch(() => {});
  }
}

function takePicture(latest) {
  if (latest.number !== picture.number || outbox.waiting.length || pointer.drag) return;
  picture = { ...latest, version: String(latest.state.version) };
  selected = picture.marks.find(({ key }) => key === selected?.key) ?? null;
  takeState(latest.state);
  show();
}

function refuse(error) {
  refusal = error instanceof Refusal ? error.message : "";
  picture.version = null; // so that the next poll restores it
  alarm(refusal || UNREACHABLE);
}

function imageOf(number) {
  if (!images.has(number)) {
    const loading = Object.assign(new Image(), { src: `pictures/${number}/image` });
    images.set(number, loading.decode().then(() => loading));
    if (images.size > 6) images.delete(images.keys().next().value);
  }
  return images.get(number);
}

async function open(number) {
  if (number === null || number < 0 || number >= state.pictures) return;
  [picture, image, selected, refusal] = [unopened(number), null, null, ""];
  history.replaceState(null, "", `#${number + 1}`);
  show();
  try {
    const [latest, loaded] = await Promise.all([
      ask(`pictures/${number}`),
      imageOf(number).catch(() => ask(`pictures/${number}/image`)), // which says why
    ]);
    if (number !== picture.number) return;
    [picture, image] = [latest, loaded];
    takePicture(latest);
    view.fit();
  } catch (error) {
    images.delete(number);
    refuse(error);
  }
}

async function poll() {
  const [{ number }, before] = [picture, changes];
  try {
    const latest = await ask(`pictures/${number}/state`);
    if (number === picture.number && !outbox.isStuck) takeState(latest);
    if (image && number === picture.number && String(latest.version) !== picture.version) {
      const fresh = await ask(`pictures/${number}`);
      if (before === changes) takePicture(fresh);
    }
  } catch (error) {
    refuse(error);
  }
  setTimeout(poll, POLL);
}

function send(action, body = []) {
  if (!image) return;
  [refusal, changes] = ["", changes + 1];
  outbox.send(`pictures/${picture.number}/${action}`, body);
  show();
}

function newMark(box, label) {
  const mark = { key: crypto.randomUUID(), label, box, dot: usesDots() };
  picture.marks.push(mark);
  return mark;
}

function accepting(chosen) {
  picture.suggestions = picture.suggestions.filter((one) => !chosen.includes(one));
  return chosen.map(({ box, label }) => ({ kind: "put", ...newMark(box, label) }));
}

const actions = {
  begin: (box) => (selected = newMark(box, element("label").value)),
  put: (mark) => send("edit", [{ kind: "put", ...mark }]),
  accept: (chosen) => send("edit", accepting(chosen)),
  select(mark) {
    selected = mark ?? null;
    show();
  },
  remove(target) {
    if (!target) return;
    picture.marks = picture.marks.filter((one) => one !== target);
    picture.suggestions = picture.suggestions.filter((one) => one !== target);
    selected = null;
    const { key, box } = target;
    send("edit", [key ? { kind: "delete", key } : { kind: "reject", box }]);
  },
};

function chooseClass(label) {
  if (label === undefined) return;
  element("label").value = label;
  if (selected) actions.put(Object.assign(selected, { label }));
}

function finish(accepted) {
  if (!image) return;
  const edits = accepting(accepted);
  const rejections = suggestions().map(({ box }) => ({ kind: "reject", box }));
  send("edit", [...edits, ...rejections, { kind: "finish", done: true }]);
  if (state.next !== picture.number) open(state.next);
}

function slide(value) {
  ownThreshold = Math.min(Math.max(value, 0.08), 0.9);
  show();
}

const buttons = {
  previous: () => open(picture.number - 1),
  following: () => open(picture.number + 1),
  undo: () => send("undo"),
  redo: () => send("redo"),
  accept: () => actions.accept(suggestions()),
  done: () => (picture.done ? send("edit", [{ kind: "finish", done: false }]) : finish([])),
  finish: () => finish(suggestions()),
  train: () => ask("train", []).catch(refuse),
  count: () => ask("count", []).catch(refuse),
};
const keys = {
  ArrowLeft: buttons.previous,
  ArrowRight: buttons.following,
  Enter: buttons.finish,
  a: buttons.accept,
  d: buttons.done,
  z: buttons.undo,
  y: buttons.redo,
  Z: buttons.redo,
  n: () => open(state.next),
  x: () => actions.remove(pointer.under() ?? selected),
  Delete: () => actions.remove(selected),
  Backspace: () => actions.remove(selected),
  Escape: () => actions.select(null),
  "[": () => slide(threshold() - 0.03),
  "]": () => slide(threshold() + 0.03),
  "+": () => view.zoomBy(1.3),
  "-": () => view.zoomBy(1 / 1.3),
  0: () => view.fit(),
  " ": () => (pointer.isPanning = true),
};

const view = new View(element("canvas"), scene);
const pointer = new Pointer(view, actions);
const outbox = new Outbox(
  (answer) => (answer instanceof Error ? refuse(answer) : takePicture(answer)),
  () => alarm(UNREACHABLE),
);
for (const [id, press] of Object.entries(buttons)) element(id).onclick = press;
// After a click, Enter and Space must not press the same button again.
addEventListener("click", ({ target, detail }) => detail && target.closest("button")?.blur());
element("threshold").oninput = ({ target }) => slide(target.valueAsNumber);
element("label").onchange = ({ target }) => target.blur();
element("dots").onchange = show;
addEventListener("keyup", ({ key }) => key === " " && (pointer.isPanning = false));
addEventListener("keydown", (event) => {
  const { key, target } = event;
  const isShortcut = (event.ctrlKey || event.metaKey) && !/^[zy]$/i.test(key);
  const isForControl = target.matches("input, button, summary, a") && /^(Enter| |Arrow)/.test(key);
  if (isShortcut || isForControl || target === element("label")) return;
  if (event.repeat && /^(Enter|d)$/.test(key)) return; // a held key would finish unseen pictures
  const press = /^[1-9]$/.test(key) ? () => chooseClass(state.classes[key - 1]) : keys[key];
  if (press) event.preventDefault();
  press?.();
});

takeState(await ask("pictures/0/state"));
element("label").value = state.classes[0] ?? "object";
await open(Math.min(Number(location.hash.slice(1)) || 1, state.pictures) - 1);
poll();
