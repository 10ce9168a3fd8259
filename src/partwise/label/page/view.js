// Drawing the picture, and the map between its pixels and the screen's.

const COLOURS = ["#00e08a", "#56b4e9", "#ff7ab8", "#ff8a3d", "#c39bff", "#ffffff"];
const SUGGESTED = "#ffe94a";
const DOT = 5; // radius on the screen

export const colourOf = (classes, label) =>
  COLOURS[(classes.includes(label) ? classes.indexOf(label) : classes.length) % COLOURS.length];
export const middleOf = ([x0, y0, x1, y1]) => [(x0 + x1) / 2, (y0 + y1) / 2];

export class View {
  zoom = 1;
  origin = [0, 0];
  #isDue = false;

  // `scene` gives what there is to draw.
  constructor(canvas, scene) {
    Object.assign(this, { canvas, scene, context: canvas.getContext("2d") });
    new ResizeObserver(() => this.fit()).observe(canvas);
  }

  fit() {
    const room = [this.canvas.clientWidth, this.canvas.clientHeight];
    [this.canvas.width, this.canvas.height] = room.map((side) => side * devicePixelRatio);
    const { size } = this.scene();
    this.zoom = 0.96 * Math.min(room[0] / size[0], room[1] / size[1]);
    this.origin = room.map((side, axis) => (side - this.zoom * size[axis]) / 2);
    this.redraw();
  }

  zoomBy(factor, fixed = [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2]) {
    const zoom = Math.min(Math.max(this.zoom * factor, 0.01), 64);
    this.origin = fixed.map((at, axis) => at - ((at - this.origin[axis]) * zoom) / this.zoom);
    this.zoom = zoom;
    this.redraw();
  }

  panBy(shift) {
    this.origin = this.origin.map((at, axis) => at + shift[axis]);
    this.redraw();
  }

  toPicture(point) {
    return point.map((at, axis) => (at - this.origin[axis]) / this.zoom);
  }

  toScreen(box) {
    return box.map((at, edge) => at * this.zoom + this.origin[edge % 2]);
  }

  redraw() {
    if (!this.#isDue) requestAnimationFrame(() => this.#draw());
    this.#isDue = true;
  }

  #draw() {
    this.#isDue = false;
    const { image, size, marks, suggestions, selected, classes, dots } = this.scene();
    const { context } = this;
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, this.canvas.clientWidth, this.canvas.clientHeight);
    context.imageSmoothingEnabled = this.zoom < 4;
    if (image) context.drawImage(image, ...this.origin, size[0] * this.zoom, size[1] * this.zoom);
    context.setLineDash([5, 4]);
    for (const { box } of suggestions) this.#outline(box, dots, SUGGESTED, 1.5);
    context.setLineDash([]);
    for (const { box, dot, label } of marks) this.#outline(box, dot, colourOf(classes, label), 2);
    if (selected) this.#drawHandles(selected);
  }

  #outline(box, isDot, colour, width) {
    const { context } = this;
    const [x0, y0, x1, y1] = this.toScreen(box);
    if (x1 < 0 || y1 < 0 || x0 > this.canvas.width || y0 > this.canvas.height) return;
    Object.assign(context, { strokeStyle: colour, lineWidth: width });
    if (isDot) {
      context.beginPath();
      context.arc(...middleOf([x0, y0, x1, y1]), DOT, 0, 2 * Math.PI);
      context.stroke();
    } else {
      context.strokeRect(x0, y0, x1 - x0, y1 - y0);
    }
  }

  #drawHandles({ box, dot, label }) {
    const [x0, y0, x1, y1] = this.toScreen(dot ? [...middleOf(box), ...middleOf(box)] : box);
    Object.assign(this.context, { fillStyle: "white", font: "13px system-ui" });
    for (const x of [x0, x1]) for (const y of [y0, y1]) this.context.fillRect(x - 3, y - 3, 6, 6);
    this.context.fillText(label, x0, y0 - 8);
  }
}
