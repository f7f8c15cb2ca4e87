"use strict";
// Only one page of rows is ever in the document, so the size of the archive hardly matters.
const PAGE = 50;
const element = (id) => document.getElementById(id);
const { scans, titles } = JSON.parse(element("scans").textContent);
const controls = element("controls").elements;
const collator = new Intl.Collator("en", { numeric: true });
let first = 0;

scans.forEach((scan, rank) => {
  scan.rank = rank;
  scan.group = scan.flags.length ? "flagged" : scan.state;
  const plain = { done: "Passed", waiting: "Waiting", failed: "Failed" }[scan.state];
  scan.notes = scan.flags.length ? scan.flags.map((flag) => titles[flag]) : [plain];
  scan.text = [scan.name, scan.description, scan.reason, ...scan.notes].join(" ").toLowerCase();
});

function make(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function row(scan) {
  const file = encodeURIComponent(scan.name);
  const picture = { src: `thumbnails/${file}.jpg`, alt: "", loading: "lazy" };
  const name = scan.has_report ? make("a", { href: `${file}.html` }, scan.name) : scan.name;
  const badges = scan.notes.map((note) => make("span", { className: `badge ${scan.group}` }, note));
  const aside = (text) => make("div", { className: "muted" }, text);
  const number = (value, digits) => make("td", { className: "n" }, value?.toFixed(digits) ?? "–");
  return make(
    "tr",
    {},
    make("td", {}, scan.state === "done" ? make("img", picture) : ""),
    make("td", {}, name, aside(scan.description)),
    make("td", {}, ...badges, aside(scan.reason)),
    number(scan.slices || null, 0),
    number(scan.noise_before_hu, 1),
    number(scan.noise_after_hu, 1),
    number(scan.seconds, 1),
  );
}

function show(from) {
  const words = controls.text.value.toLowerCase().split(/\s+/);
  const group = controls.group.value;
  const chosen = scans.filter(
    (scan) => (!group || scan.group === group) && words.every((word) => scan.text.includes(word)),
  );
  first = from;
  const last = Math.min(first + PAGE, chosen.length);
  element("rows").replaceChildren(...chosen.slice(first, last).map(row));
  element("count").value = last ? `${first + 1} to ${last} of ${chosen.length}` : "No scans";
  element("previous").disabled = first === 0;
  element("next").disabled = last === chosen.length;
}

function sort({ target }) {
  const [heading, key] = [target.parentElement, target.dataset.key];
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.children) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const order = key === "name" ? collator.compare : (a, b) => a - b;
  scans.sort((a, b) => (a[key] === null) - (b[key] === null) || sign * order(a[key], b[key]));
  show(0);
}

for (const button of document.querySelectorAll("th button")) button.addEventListener("click", sort);
element("controls").addEventListener("input", () => show(0));
element("controls").addEventListener("submit", (event) => event.preventDefault());
element("previous").addEventListener("click", () => show(first - PAGE));
element("next").addEventListener("click", () => show(first + PAGE));
show(0);
