"use strict";
const element = (id) => document.getElementById(id);
const views = JSON.parse(element("views").textContent);
const controls = element("controls").elements;
const stage = element("stage");
// The removed layer's window holds three standard deviations of the noise.
const spanHu = Math.max(10, 10 * Math.round(0.3 * element("views").dataset.noiseHu));
const centre = { x: 0.5, y: 0.5 };
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
let shown;

// The inverse of View.packed in views.py.
async function unpack(view) {
  const bytes = Uint8Array.from(atob(view.data), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const count = view.width * view.height;
  const values = new Int16Array(2 * count).map((_, i) => {
    const folded = planes[i] | (planes[2 * count + i] << 8);
    return (folded >> 1) ^ -(folded & 1);
  });
  view.after = values.subarray(0, count);
  view.removed = values.subarray(count);
  for (let i = 1; i < count; i++) view.after[i] += view.after[i - 1];
  view.before = view.after.map((hu, i) => hu + view.removed[i]);
}

function windowed(hu, low, high) {
  const image = new ImageData(shown.width, shown.height);
  image.data.fill(255);
  for (let i = 0; i < hu.length; i++) {
    const grey = (255 * (hu[i] - low)) / (high - low);
    image.data[4 * i] = image.data[4 * i + 1] = image.data[4 * i + 2] = grey;
  }
  const layer = new OffscreenCanvas(shown.width, shown.height);
  layer.getContext("2d").putImageData(image, 0, 0);
  return layer;
}

// Where the picture lies in its square frame, in shares of the frame's side.
function placement() {
  const width = controls.zoom.value / Math.max(1, shown.aspect);
  const height = width * shown.aspect;
  const held = (at, size) => (size <= 1 ? 0.5 : clamp(at, 0.5 / size, 1 - 0.5 / size));
  centre.x = held(centre.x, width);
  centre.y = held(centre.y, height);
  return { left: 0.5 - centre.x * width, top: 0.5 - centre.y * height, width, height };
}

function frame(id) {
  const canvas = element(id);
  canvas.width = canvas.height = Math.round(canvas.clientWidth * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(canvas.width, canvas.height);
  return pen;
}

function draw() {
  const plane = views[controls.plane.value];
  shown = plane[controls.slice.value];
  controls.slice.disabled = plane.length < 2;
  const [low, high] = controls.window.value.split(" ").map(Number);
  const box = Object.values(placement());
  const wipe = controls.wipe.value / 100;
  frame("removed").drawImage(windowed(shown.removed, -spanHu, spanHu), ...box);
  const pen = frame("wiped");
  pen.drawImage(windowed(shown.after, low, high), ...box);
  pen.rect(0, 0, wipe + 0.002, 1);
  pen.clip();
  pen.drawImage(windowed(shown.before, low, high), ...box);
  pen.fillStyle = "#5eb1ff";
  pen.fillRect(wipe - 0.002, 0, 0.004, 1);
  element("label").value = `${shown.label} · ${low} to ${high} HU`.replace("-", "−");
}

function turn() {
  const count = views[controls.plane.value].length;
  controls.slice.max = count - 1;
  controls.slice.value = Math.floor(count / 2);
}

function pan(x, y) {
  const { width, height } = placement();
  centre.x += x / width;
  centre.y += y / height;
}

function point(event) {
  const side = event.target.clientWidth;
  const [x, y] = [event.offsetX / side, event.offsetY / side];
  if (event.buttons) {
    if (controls.zoom.value > 1) pan(-event.movementX / side, -event.movementY / side);
    else controls.wipe.value = 100 * x;
    draw();
  }
  const { left, top, width, height } = placement();
  const column = Math.floor(((x - left) / width) * shown.width);
  const i = Math.floor(((y - top) / height) * shown.height) * shown.width + column;
  const inside = column >= 0 && column < shown.width && i in shown.after;
  element("readout").textContent = inside
    ? `${shown.before[i]} HU before, ${shown.after[i]} HU after`
    : "";
}

const nudge = (name, by) => () => (controls[name].value = Number(controls[name].value) + by);
const keys = {
  ArrowUp: [nudge("slice", 1), () => pan(0, -0.1)],
  ArrowDown: [nudge("slice", -1), () => pan(0, 0.1)],
  ArrowLeft: [nudge("wipe", -5), () => pan(-0.1, 0)],
  ArrowRight: [nudge("wipe", 5), () => pan(0.1, 0)],
  "+": [nudge("zoom", 0.5)],
  "=": [nudge("zoom", 0.5)],
  "-": [nudge("zoom", -0.5)],
};

function press(event) {
  const actions = keys[event.key];
  if (!actions || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  actions.at(event.shiftKey ? -1 : 0)();
  draw();
}

Promise.all(Object.values(views).flat().map(unpack)).then(() => {
  element("span").textContent = spanHu;
  element("planes").addEventListener("input", turn);
  element("controls").addEventListener("input", draw);
  stage.addEventListener("keydown", press);
  for (const canvas of stage.querySelectorAll("canvas")) {
    canvas.addEventListener("pointerdown", point);
    canvas.addEventListener("pointermove", point);
  }
  addEventListener("resize", draw);
  draw();
});
