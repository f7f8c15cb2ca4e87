// The viewer: a cursor in the scan, the plane through it that is shown, and the two that locate it.

const scan = JSON.parse(element("scan").textContent);
const pictures = new Pictures(scan);
const planes = scan.planes.filter((plane) => pictures.held[plane.axis].length);
const controls = element("controls").elements;
const stage = element("stage");
const main = new Pane();
const locators = [...document.querySelectorAll(".locator")].map((figure) =>
  Object.assign(new Pane(), { figure }),
);
// The removed layer's window holds three standard deviations of the noise.
const spanHu = Math.max(10, 10 * Math.round(0.3 * scan.noise_hu));
const READ_AHEAD = 3;
const WHEEL_NOTCH = 100;
const WIPE_GRIP = 0.025;
const FIND_RADIUS_MM = 8;

const cursor = scan.shape.map((count) => Math.floor(count / 2));
cursor[0] = pictures.nearest(0, cursor[0]);
// `pointer` is where the mouse hovers. While it is null, the readout is that of the cursor.
let pointer = null;
let circle = null;
let drag = null;
let heading = 1;
let recentre = false;

const value = (name) => Number(controls[name].value);
const chosenPlane = () => planes.find((plane) => plane.axis === value("plane"));
const otherPlanes = () => planes.filter((plane) => plane !== chosenPlane());
const indexOf = (plane) => pictures.nearest(plane.axis, cursor[plane.axis]);
const isShown = (voxel) => voxel && (controls.text?.checked || !scan.burned_in.includes(voxel[0]));
const signed = (number, digits = 0) => number.toFixed(digits).replace("-", "−");

function windowHu() {
  const half = Math.max(value("width"), 1) / 2;
  return [value("level") - half, value("level") + half];
}

function setWindow(level, width) {
  controls.level.value = Math.round(level);
  controls.width.value = Math.max(Math.round(width), 1);
}

// What a PACS calls a slice.
function place(z) {
  const table = `table ${signed(scan.positions_mm[z], 1)} mm`;
  const image = scan.image_numbers.length ? `Image ${scan.image_numbers[z]}, ${table}` : table;
  return `${image}, slice ${z + 1} of ${scan.shape[0]}`;
}

// Loading

// Runs `task` one call at a time, and once more if it was asked for meanwhile. So a fast wheel
// skips slices rather than falling behind.
function latest(task) {
  let [running, asked] = [false, false];
  return async function run() {
    asked = true;
    if (running) return;
    running = true;
    busy(1);
    try {
      while (asked) {
        asked = false;
        if (!(await task())) setTimeout(run, 500);
      }
    } catch (error) {
      element("notice").textContent = error.message;
    } finally {
      running = false;
      busy(-1);
    }
  };
}

let loading = 0;
const busy = (change) => (stage.ariaBusy = (loading += change) > 0);

const loadMain = latest(async () => {
  const plane = chosenPlane();
  const index = indexOf(plane);
  const picture = await pictures.get(plane, index);
  if (!main.plane) listen();
  if (plane !== main.plane) [circle, recentre] = [null, true];
  main.show(plane, index, picture);
  if (recentre) main.centreOn(main.cellOf(cursor));
  recentre = false;
  draw();
  // Not while the wheel is ahead already, since those pictures would be skipped.
  if (scan.url && picture.share === 1 && index === indexOf(plane)) {
    for (let ahead = 1; ahead <= READ_AHEAD; ahead++) {
      const next = index + heading * ahead;
      if (next in pictures.held[plane.axis]) pictures.get(plane, next).catch(() => {});
    }
  }
  return picture.share === 1;
});

const loadLocators = latest(async () => {
  const wanted = otherPlanes().map((plane) => [plane, indexOf(plane)]);
  const found = await Promise.all(wanted.map(([plane, index]) => pictures.get(plane, index)));
  if (found.some((picture, i) => picture !== locators[i].picture)) {
    wanted.forEach((each, i) => locators[i].show(...each, found[i]));
    drawLocators();
  }
  return found.every((picture) => picture.share === 1);
});

function load() {
  const [plane, held] = [chosenPlane(), pictures.held[value("plane")]];
  controls.slice.max = held.length - 1;
  controls.slice.value = held.indexOf(indexOf(plane));
  controls.slice.disabled = held.length < 2;
  loadMain();
  loadLocators();
}

// Drawing

function draw() {
  if (!main.plane) return;
  main.zoom = value("zoom");
  stage.classList.toggle("held", main.zoom > 1 || controls.tool.value === "circle");
  for (const preset of controls.preset) {
    preset.checked = preset.value === `${value("level")} ${value("width")}`;
  }
  const wipe = value("wipe") / 100;
  const [wiped, removed] = ["wiped", "removed"].map((id) => Pane.pen(element(id)));
  main.paint(wiped, "after", windowHu(), wipe, 1);
  main.paint(wiped, "before", windowHu(), 0, wipe);
  main.paint(removed, "removed", [-spanHu, spanHu]);
  wiped.fillStyle = ACCENT;
  wiped.fillRect(wipe - 0.002, 0, 0.004, 1);
  wiped.fillRect(wipe - 0.008, 0.86, 0.016, 0.06);
  for (const pen of [wiped, removed]) {
    main.cross(pen, main.cellOf(cursor), ACCENT);
    if (circle) main.circle(pen, circle, AMBER);
    for (const find of scan.finds.filter((voxel) => voxel[main.plane.axis] === main.index)) {
      main.circle(pen, { cell: main.cellOf(find), radiusMm: FIND_RADIUS_MM }, "#ff8078");
    }
  }
  stage.querySelectorAll(".mark").forEach((mark, i) => (mark.textContent = main.plane.marks[i % 4]));
  drawLocators();
  describe();
  read();
}

function drawLocators() {
  for (const pane of locators) {
    pane.figure.hidden = !pane.plane;
    if (!pane.plane || !main.plane) continue;
    const pen = Pane.pen(pane.figure.querySelector("canvas"));
    pane.paint(pen, "after", windowHu());
    const { x, y } = pane.cellOf(cursor.with(main.plane.axis, main.index));
    const rowsAxis = pane.plane.axis === 0 ? 1 : 0;
    if (main.plane.axis === rowsAxis) pane.line(pen, { x: 0, y }, { x: pane.width, y }, ACCENT);
    else pane.line(pen, { x, y: 0 }, { x, y: pane.height }, ACCENT);
    pane.figure.querySelector("figcaption").textContent = pane.plane.name;
  }
}

function describe() {
  const { plane, index, picture } = main;
  const line = `${plane.axis === 1 ? "row" : "column"} ${index + 1} of ${scan.shape[plane.axis]}`;
  const stride = plane.columns[1] > 1 ? `, 1 pixel in ${plane.columns[1]}` : "";
  element("label").value = `${plane.name} · ${plane.axis ? line : place(index)}${stride}`;
  const notices = [
    picture.share < 1 && `Reading the scan: ${Math.floor(100 * picture.share)}%`,
    !plane.axis && !isShown([index]) && "This slice carries burned-in text, and is hidden.",
  ];
  element("notice").textContent = notices.find(Boolean) ?? "";
  element("measured").value = circle ? measured() : "";
}

function measured() {
  const { count, before, after } = main.statistics(circle, isShown);
  if (count < 2) return "The circle is too small";
  const text = ([mean, deviation]) => `${signed(mean, 1)} ± ${deviation.toFixed(1)} HU`;
  const size = `Circle of ${(2 * circle.radiusMm).toFixed(1)} mm, ${count} pixels`;
  return `${size}: ${text(before)} before, ${text(after)} after`;
}

function read() {
  const cell = pointer ? main.cellUnder(pointer) : main.cellOf(cursor);
  const voxel = main.voxelAt(cell);
  element("readout").value = element("where").textContent = "";
  if (!isShown(voxel)) return;
  const [before, after] = main.valuesAt(cell).map((hu) => signed(hu));
  element("readout").value = `${before} HU before, ${after} HU after`;
  const pixel = `row ${voxel[1] + 1}, column ${voxel[2] + 1}`;
  element("where").textContent = main.plane.axis ? `${place(voxel[0])}, ${pixel}` : pixel;
}

// Actions

function step(by) {
  const plane = chosenPlane();
  const held = pictures.held[plane.axis];
  cursor[plane.axis] = held[clamp(held.indexOf(indexOf(plane)) + by, 0, held.length - 1)];
  heading = Math.sign(by);
  load();
}

// A cut's own index is left alone, so that a sample's nearest picture does not move the cursor.
function moveCursor(pane, cell) {
  pane.voxelAt(cell)?.forEach((index, axis) => axis !== pane.plane.axis && (cursor[axis] = index));
  load();
}

// By whole pixels, right and down the screen.
function nudgeCursor(right, down) {
  pointer = null;
  const way = main.toMm.inverse().transformPoint({ x: right, y: down, w: 0 });
  const scale = Math.abs(right + down) / Math.max(Math.abs(way.x), Math.abs(way.y));
  const [x, y] = [Math.round(way.x * scale), Math.round(way.y * scale)];
  const start = main.cellOf(cursor);
  // Several rows of a picture can be one thick slice, or a gap.
  const isNew = (voxel) => voxel && String(voxel) !== String(main.voxelAt(start));
  const cells = Array.from({ length: main.height }, (_, i) => ({
    x: clamp(start.x + x * (i + 1), 0.5, main.width - 0.5),
    y: clamp(start.y + y * (i + 1), 0.5, main.height - 0.5),
  }));
  const cell = cells.find((each) => isNew(main.voxelAt(each))) ?? start;
  const { x: across, y: below } = main.toCanvas.transformPoint(cell);
  if (Math.max(Math.abs(across - 0.5), Math.abs(below - 0.5)) > 0.45) main.centreOn(cell);
  if (circle) circle.cell = cell;
  moveCursor(main, cell);
}

function pan(right, down) {
  main.centre.x += right * main.fieldMm;
  main.centre.y += down * main.fieldMm;
}

function zoomTo(zoom) {
  if (main.zoom === 1 && zoom > 1) {
    main.centreOn(main.cellOf(cursor));
    if (controls.tool.value === "window") controls.tool.value = "pan";
  }
  if (zoom <= 1 && controls.tool.value === "pan") controls.tool.value = "window";
  controls.zoom.value = zoom;
  main.zoom = value("zoom");
}

function growCircle(factor) {
  circle ??= { cell: main.cellOf(cursor), radiusMm: 10 };
  circle.radiusMm *= factor;
}

function goTo(voxel) {
  cursor.splice(0, 3, ...voxel);
  controls.plane.value = 0;
  zoomTo(3);
  [pointer, recentre] = [null, true];
  load();
  stage.focus();
  stage.scrollIntoView({ block: "nearest" });
}

// The pointer

function shareOf(event, canvas = event.currentTarget) {
  const { left, top, width } = canvas.getBoundingClientRect();
  return { x: (event.clientX - left) / width, y: (event.clientY - top) / width };
}

const onWipe = (event) =>
  event.currentTarget.id === "wiped" && Math.abs(shareOf(event).x - value("wipe") / 100) < WIPE_GRIP;

// Each is given where the drag is now, where it last was, and where it began.
const tools = {
  wipe: (at) => (controls.wipe.value = clamp(100 * at.x, 0, 100)),
  pan: (at, last) => pan(last.x - at.x, last.y - at.y),
  window(at, _, start) {
    const width = Math.max(drag.width, 10);
    setWindow(drag.level + 2 * width * (at.y - start.y), width * 16 ** (at.x - start.x));
  },
  circle(at, _, start) {
    const radiusMm = Math.hypot(at.x - start.x, at.y - start.y) * main.fieldMm;
    circle = { cell: main.cellUnder(start), radiusMm };
  },
};

function pointerDown(event) {
  const byButton = [event.shiftKey && "pan", "pan", "window"][event.button];
  const tool = byButton || (onWipe(event) ? "wipe" : controls.tool.value);
  const start = shareOf(event);
  drag = { tool, start, last: start, level: value("level"), width: value("width") };
  event.currentTarget.setPointerCapture(event.pointerId);
}

function pointerMove(event) {
  const at = shareOf(event);
  pointer = event.pointerType === "mouse" ? at : null;
  event.currentTarget.style.cursor = onWipe(event) ? "ew-resize" : "";
  if (!drag) return read();
  drag.moved ||= Math.hypot(at.x - drag.start.x, at.y - drag.start.y) > 0.01;
  if (!drag.moved) return;
  tools[drag.tool](at, drag.last, drag.start);
  drag.last = at;
  draw();
}

function pointerUp(event) {
  if (drag && !drag.moved && event.button === 0) {
    if (drag.tool === "circle") circle = null;
    moveCursor(main, main.cellUnder(drag.start));
  }
  drag = null;
}

let turned = 0;
function wheel(event) {
  event.preventDefault();
  if (event.ctrlKey) {
    zoomTo(value("zoom") - 0.25 * Math.sign(event.deltaY));
    return draw();
  }
  // A mouse sends a notch at once, of a size that varies. A touchpad sends it in small parts.
  turned += event.deltaMode ? WHEEL_NOTCH * Math.sign(event.deltaY) : event.deltaY;
  if (Math.abs(turned) < WHEEL_NOTCH / 2) return;
  step(-Math.sign(turned) * Math.max(Math.floor(Math.abs(turned) / WHEEL_NOTCH), 1));
  turned = 0;
}

// The keyboard

const nudge = (name, by) => (controls[name].value = value(name) + by);
const keys = {
  arrowup: (shift) => (shift ? pan(0, -0.1) : step(1)),
  arrowdown: (shift) => (shift ? pan(0, 0.1) : step(-1)),
  arrowleft: (shift) => (shift ? pan(-0.1, 0) : nudge("wipe", -5)),
  arrowright: (shift) => (shift ? pan(0.1, 0) : nudge("wipe", 5)),
  pageup: () => step(10),
  pagedown: () => step(-10),
  home: () => step(-Infinity),
  end: () => step(Infinity),
  "+": () => zoomTo(value("zoom") + 0.5),
  "=": () => zoomTo(value("zoom") + 0.5),
  "-": () => zoomTo(value("zoom") - 0.5),
  w: (shift) => nudgeCursor(0, shift ? -10 : -1),
  a: (shift) => nudgeCursor(shift ? -10 : -1, 0),
  s: (shift) => nudgeCursor(0, shift ? 10 : 1),
  d: (shift) => nudgeCursor(shift ? 10 : 1, 0),
  c: () => (circle ? (circle = null) : growCircle(1)),
  "[": () => growCircle(0.8),
  "]": () => growCircle(1.25),
};

function press(event) {
  const action = keys[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action(event.shiftKey);
  draw();
}

function change({ target }) {
  if (target.name === "preset") setWindow(...target.value.split(" ").map(Number));
  if (target.name === "zoom") zoomTo(value("zoom"));
  if (target.name === "slice") cursor[value("plane")] = pictures.held[value("plane")][target.value];
  if (target.name === "text") pictures.query = target.checked ? "?burned-in" : "";
  if (["plane", "slice", "text"].includes(target.name)) load();
  else draw();
}

function listen() {
  element("controls").addEventListener("input", change);
  element("controls").addEventListener("submit", (event) => event.preventDefault());
  stage.addEventListener("keydown", press);
  for (const canvas of stage.querySelectorAll("canvas")) {
    canvas.addEventListener("pointerdown", pointerDown);
    canvas.addEventListener("pointermove", pointerMove);
    canvas.addEventListener("pointerup", pointerUp);
    canvas.addEventListener("pointercancel", () => (drag = null));
    canvas.addEventListener("pointerleave", () => ((pointer = null), read()));
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    canvas.addEventListener("wheel", wheel, { passive: false });
  }
  for (const pane of locators) {
    const locate = (event) => event.buttons && moveCursor(pane, pane.cellUnder(shareOf(event)));
    pane.figure.querySelector("canvas").addEventListener("pointerdown", locate);
    pane.figure.querySelector("canvas").addEventListener("pointermove", locate);
  }
  for (const button of document.querySelectorAll("[data-find]")) {
    const find = scan.finds[button.dataset.find];
    button.disabled = !pictures.held[0].includes(find[0]);
    if (button.disabled) button.title = "Not in this report's sample: use quietct view";
    button.addEventListener("click", () => goTo(find));
  }
  addEventListener("resize", draw);
}

element("span").textContent = spanHu;
load();
