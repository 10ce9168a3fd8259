// The text beside the picture. Names from files are only ever set as text.

import { ask } from "./api.js";
import { colourOf } from "./view.js";

const ROWS_SHOWN = 200;

export const element = (id) => document.getElementById(id);
const write = (id, text) => (element(id).textContent = text);
const make = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });

export function alarm(text) {
  write("alarm", text);
  element("alarm").hidden = !text;
}

export function showPicture({ name, number, done }, suggested, threshold) {
  write("name", `${number + 1}. ${name}${done ? " ✓" : ""}`);
  write("suggested", `${suggested} suggested, at a threshold of ${threshold.toFixed(2)}`);
  element("done").firstChild.textContent = done ? "Reopen " : "Done ";
  element("threshold").value = threshold;
}

export function showState({ pictures, done, objects, tally, status, job, dots }) {
  write("progress", `${done} of ${pictures} pictures done, ${objects} objects marked`);
  write("status", status);
  write("tally", tally.pictures ? spellTally(tally) : "");
  write("job", job.message);
  element("train").disabled = job.running || !done;
  element("count").disabled = job.running || !job.hasModel;
  element("dots").disabled = dots !== null;
  if (dots !== null) element("dots").checked = dots;
  const isShown = job.hasTable && !job.running;
  if (isShown && element("counts").hidden) ask("counts").then(showTable);
  element("counts").hidden = !isShown;
}

function spellTally({ pictures, right, wrong, missed }) {
  const share = (whole) => `${Math.round((100 * right) / Math.max(whole, 1))}%`;
  return (
    `In the last ${pictures === 1 ? "picture" : `${pictures} pictures`}, ` +
    `${share(right + wrong)} of the first suggestions were right, ` +
    `and they found ${share(right + missed)} of the objects.`
  );
}

function showTable(rows) {
  const lines = rows.slice(0, ROWS_SHOWN + 1).map((cells, number) => {
    const line = make("tr");
    line.append(...cells.map((cell) => make(number ? "td" : "th", cell)));
    return line;
  });
  const more = rows.length - 1 - ROWS_SHOWN;
  const caption = more > 0 ? [make("caption", `The file has ${more} more rows.`)] : [];
  element("table").replaceChildren(...caption, ...lines);
}

export function showClasses(classes, choose) {
  if (element("classes").children.length === classes.length) return;
  const buttons = classes.map((label, number) => {
    const button = make("button", `${number + 1} ${label}`);
    button.style.borderLeftColor = colourOf(classes, label);
    button.onclick = () => choose(label);
    return button;
  });
  element("classes").replaceChildren(...buttons);
}
