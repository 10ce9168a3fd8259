// What the mouse, a pen or a finger does on the canvas.

import { middleOf } from "./view.js";

const GRIP = 7; // screen pixels from an edge or a dot
const LEAST_DRAG = 4;

export class Pointer {
  at = [0, 0]; // in the picture
  isPanning = false; // while Space is held
  drag = null;

  // `actions` has begin, select, put, accept and remove.
  constructor(view, actions) {
    Object.assign(this, { view, actions });
    const { canvas } = view;
    const onScreen = (event) => [event.offsetX, event.offsetY];
    canvas.addEventListener("pointerdown", (event) => {
      canvas.setPointerCapture(event.pointerId);
      document.activeElement.blur();
      this.#press(onScreen(event), event);
    });
    canvas.addEventListener("pointermove", (event) => this.#move(onScreen(event)));
    canvas.addEventListener("pointerup", () => this.#release());
    canvas.addEventListener("pointercancel", () => this.#release());
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      view.zoomBy(event.deltaY < 0 ? 1.2 : 1 / 1.2, onScreen(event));
    });
  }

  // The smallest mark or suggestion under the pointer.
  under() {
    const { marks, suggestions, dots } = this.view.scene();
    const [x, y] = this.at;
    const reach = GRIP / this.view.zoom;
    const area = ({ box }) => (box[2] - box[0]) * (box[3] - box[1]);
    const holds = ({ box }) =>
      dots
        ? Math.hypot(middleOf(box)[0] - x, middleOf(box)[1] - y) <= reach
        : x >= box[0] && x <= box[2] && y >= box[1] && y <= box[3];
    return [...marks, ...suggestions].filter(holds).sort((a, b) => area(a) - area(b))[0];
  }

  // Which edges of the selected mark would follow the pointer.
  #grip({ box, dot }) {
    if (dot) return this.under()?.box === box ? [0, 1, 2, 3] : [];
    const reach = Math.min(GRIP / this.view.zoom, (box[2] - box[0]) / 3, (box[3] - box[1]) / 3);
    const isNear = this.at.every((at, axis) => at > box[axis] - reach && at < box[axis + 2] + reach);
    const edges = [0, 1, 2, 3].filter((edge) => Math.abs(box[edge] - this.at[edge % 2]) <= reach);
    return !isNear ? [] : edges.length ? edges : [0, 1, 2, 3];
  }

  #press(point, { button, shiftKey }) {
    this.at = this.view.toPicture(point);
    if (button === 2) return this.actions.remove(this.under());
    const { selected } = this.view.scene();
    const edges = selected && !shiftKey ? this.#grip(selected) : [];
    const isPan = button === 1 || this.isPanning;
    this.drag = { point, start: this.at, isPan, edges, before: edges.length && [...selected.box] };
    this.drag.mark = edges.length ? selected : null;
  }

  #move(point) {
    this.at = this.view.toPicture(point);
    const { drag } = this;
    if (!drag) return;
    const shift = point.map((at, axis) => at - drag.point[axis]);
    if (drag.isPan) {
      drag.point = point;
      return this.view.panBy(shift);
    }
    drag.hasMoved ||= Math.hypot(...shift) >= LEAST_DRAG;
    if (!drag.hasMoved || (!drag.mark && this.view.scene().dots)) return;
    if (!drag.mark) {
      const before = [...drag.start, ...drag.start];
      Object.assign(drag, { mark: this.actions.begin(before), before, edges: [2, 3] });
    }
    const [x0, y0, x1, y1] = drag.before.map((at, edge) =>
      drag.edges.includes(edge) ? at + this.at[edge % 2] - drag.start[edge % 2] : at,
    );
    drag.mark.box = [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
    this.view.redraw();
  }

  #release() {
    const { drag, actions } = this;
    this.drag = null;
    if (!drag || drag.isPan) return;
    if (drag.hasMoved) return drag.mark && actions.put(drag.mark);
    const target = this.under();
    if (target?.score !== undefined) actions.accept([target]);
    else if (target || !this.view.scene().dots) actions.select(target);
    else actions.put(actions.begin([...this.at, ...this.at]));
  }
}
