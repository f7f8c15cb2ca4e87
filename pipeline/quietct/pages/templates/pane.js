// One picture of one plane, on a square canvas.
// A "cell" is a point in the picture's columns and rows. "mm" run right and down from its middle.

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const ACCENT = "#5eb1ff";
const AMBER = "#ffc14d";

// The opaque grey of every 16-bit value, by its bits.
function coloursOf(low, high) {
  const colours = new Int32Array(0x10000).fill(-1, 0, 0x8000).fill(0xff000000, 0x8000);
  for (let hu = Math.max(Math.min(low, 0), -0x8000) | 0; hu <= clamp(high, 0, 0x7fff); hu++) {
    const grey = clamp(Math.round((255 * (hu - low)) / (high - low)), 0, 255);
    colours[hu & 0xffff] = 0xff000000 | (0x010101 * grey);
  }
  return colours;
}

class Pane {
  zoom = 1;
  centre = { x: 0, y: 0 };
  #greys = new Map();

  // `plane` is a Plane of planes.py.
  show(plane, index, picture) {
    if (plane !== this.plane) this.#greys.clear();
    Object.assign(this, { plane, index, picture });
    [this.width, this.height] = [plane.columns.length, plane.rows.length];
    this.toMm = new DOMMatrix([...plane.matrix, 0, 0]).translate(-this.width / 2, -this.height / 2);
    const [a, b, c, d] = plane.matrix.map(Math.abs);
    this.sizeMm = { x: a * this.width + c * this.height, y: b * this.width + d * this.height };
  }

  // The side of the canvas, in mm.
  get fieldMm() {
    return Math.max(this.sizeMm.x, this.sizeMm.y) / this.zoom;
  }

  // From a cell to shares of the canvas's side. The picture is never panned out of the canvas.
  get toCanvas() {
    for (const way of ["x", "y"]) {
      const room = Math.max(this.sizeMm[way] - this.fieldMm, 0) / 2;
      this.centre[way] = clamp(this.centre[way], -room, room);
    }
    const placed = new DOMMatrix().translate(0.5, 0.5).scale(1 / this.fieldMm);
    return placed.translate(-this.centre.x, -this.centre.y).multiply(this.toMm);
  }

  cellOf(voxel) {
    const [row, column] = voxel.filter((_, axis) => axis !== this.plane.axis);
    const nearest = (indices, wanted) => {
      const distance = (at) => (indices[at] < 0 ? Infinity : Math.abs(indices[at] - wanted));
      return indices.reduce((best, _, at) => (distance(at) < distance(best) ? at : best), 0);
    };
    return { x: nearest(this.plane.columns, column) + 0.5, y: nearest(this.plane.rows, row) + 0.5 };
  }

  // The (z, y, x) of a cell, or null outside the picture and in a gap.
  voxelAt({ x, y }) {
    const voxel = [this.plane.rows[Math.floor(y)], this.plane.columns[Math.floor(x)]];
    if (!voxel.every((index) => index >= 0)) return null;
    return voxel.toSpliced(this.plane.axis, 0, this.index);
  }

  cellUnder(share) {
    return this.toCanvas.inverse().transformPoint(share);
  }

  centreOn(cell) {
    const { x, y } = this.toMm.transformPoint(cell);
    this.centre = { x, y };
  }

  valuesAt({ x, y }) {
    const at = Math.floor(y) * this.width + Math.floor(x);
    return [this.picture.before[at], this.picture.after[at]];
  }

  // The mean and standard deviation, before and after, of the pixels whose middles are in a circle.
  statistics({ cell, radiusMm }, isShown) {
    const [a, b, c, d] = this.plane.matrix;
    const inside = [];
    for (let row = 0; row < this.height; row++) {
      if (!isShown(this.voxelAt({ x: 0, y: row }))) continue;
      for (let column = 0; column < this.width; column++) {
        const [x, y] = [column + 0.5 - cell.x, row + 0.5 - cell.y];
        const squared = (a * x + c * y) ** 2 + (b * x + d * y) ** 2;
        if (squared <= radiusMm ** 2) inside.push(row * this.width + column);
      }
    }
    const meanAndDeviation = (hu) => {
      const mean = inside.reduce((sum, at) => sum + hu[at], 0) / inside.length;
      const squares = inside.reduce((sum, at) => sum + (hu[at] - mean) ** 2, 0);
      return [mean, Math.sqrt(squares / (inside.length - 1))];
    };
    const { before, after } = this.picture;
    return { count: inside.length, before: meanAndDeviation(before), after: meanAndDeviation(after) };
  }

  // A pen for an emptied canvas, in shares of its side.
  static pen(canvas) {
    const side = Math.round(canvas.clientWidth * devicePixelRatio) || 1;
    if (canvas.width !== side || canvas.height !== side) canvas.width = canvas.height = side;
    const pen = canvas.getContext("2d", { alpha: false });
    pen.reset();
    pen.scale(side, side);
    pen.lineWidth = (1.25 * devicePixelRatio) / side;
    return pen;
  }

  // `layer` is "before", "after" or "removed". It is drawn between two shares of the canvas's width.
  paint(pen, layer, windowHu, from = 0, to = 1) {
    pen.save();
    pen.beginPath();
    pen.rect(from, 0, to - from, 1);
    pen.clip();
    pen.setTransform(pen.getTransform().multiply(this.toCanvas));
    pen.drawImage(this.#windowed(layer, windowHu), 0, 0);
    pen.restore();
  }

  // Each layer has one canvas, which is filled again only for another picture or window.
  #windowed(layer, [low, high]) {
    const grey = this.#greys.get(layer) ?? {
      image: new ImageData(this.width, this.height),
      pen: new OffscreenCanvas(this.width, this.height).getContext("2d", { alpha: false }),
    };
    const hu = this.picture[layer];
    if (grey.hu !== hu || grey.low !== low || grey.high !== high) {
      const pixels = new Int32Array(grey.image.data.buffer);
      const colours = coloursOf(low, high);
      for (let i = 0; i < hu.length; i++) pixels[i] = colours[hu[i] & 0xffff];
      grey.pen.putImageData(grey.image, 0, 0);
      this.#greys.set(layer, Object.assign(grey, { hu, low, high }));
    }
    return grey.pen.canvas;
  }

  line(pen, from, to, colour) {
    const [start, end] = [from, to].map((cell) => this.toCanvas.transformPoint(cell));
    pen.strokeStyle = colour;
    pen.stroke(new Path2D(`M${start.x} ${start.y}L${end.x} ${end.y}`));
  }

  circle(pen, { cell, radiusMm }, colour) {
    const { x, y } = this.toCanvas.transformPoint(cell);
    pen.strokeStyle = colour;
    pen.beginPath();
    pen.arc(x, y, radiusMm / this.fieldMm, 0, 2 * Math.PI);
    pen.stroke();
  }

  // Open in the middle, so that it hides nothing of what it points at.
  cross(pen, cell, colour) {
    const { x, y } = this.toCanvas.transformPoint(cell);
    pen.strokeStyle = colour;
    pen.stroke(new Path2D(`M${x - 0.04} ${y}h.02m.04 0h.02M${x} ${y - 0.04}v.02m0 .04v.02`));
  }
}
