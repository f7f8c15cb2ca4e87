"use strict";
// Only one page of rows is ever in the document, so the size of the archive hardly matters.
const PAGE = 50;
const element = (id) => document.getElementById(id);
const { scans, titles, groups, serious } = JSON.parse(element("scans").textContent);
const controls = element("controls").elements;
const headings = [...document.querySelectorAll("th button")];
const collator = new Intl.Collator("en", { numeric: true });
// The order, the filter and the page live in the address, so that going back finds them again.
const state = new URLSearchParams(location.hash.slice(1));

scans.forEach((scan, rank) => {
  scan.rank = rank;
  const tone = (flag) => (serious.includes(flag) ? "serious" : "flagged");
  scan.badges = scan.flags.map((flag) => [tone(flag), titles[flag]]);
  if (!scan.flags.length) scan.badges = [[scan.group, groups[scan.group]]];
  const thickness = scan.thickness_mm && `${+scan.thickness_mm.toFixed(2)} mm`;
  scan.about = [scan.body_part, scan.kernel, thickness, scan.method].filter(Boolean).join(" · ");
  const texts = [scan.name, scan.description, scan.about, scan.date, scan.source, scan.reason];
  scan.text = [...texts, ...scan.badges.map(([, title]) => title)].join(" ").toLowerCase();
});

function make(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function row(scan) {
  const file = encodeURIComponent(scan.name);
  const picture = { src: `thumbnails/${file}.jpg`, alt: "", loading: "lazy" };
  const link = { href: `${file}.html${location.hash}` };
  const name = scan.has_report ? make("a", link, scan.name) : scan.name;
  const badge = ([tone, title]) => make("span", { className: `badge ${tone}` }, title);
  const aside = (text) => make("div", { className: "muted" }, text);
  const figures = [
    scan.date || null,
    scan.slices || null,
    ...[scan.noise_before_hu, scan.noise_after_hu].map(
      (noise) => noise && !scan.in_hu ? `${noise.toPrecision(3)} (own units)` : noise?.toFixed(1)),
    scan.seconds?.toFixed(1),
  ].map((text, i) => {
    const cell = make("td", { className: "n" }, text ?? "–");
    cell.dataset.label = headings[i + 2].textContent;
    return cell;
  });
  return make(
    "tr",
    {},
    make("td", {}, scan.has_thumbnail ? make("img", picture) : ""),
    make("td", {}, name, make("div", {}, scan.description), aside(scan.about), aside(scan.source)),
    make("td", {}, ...scan.badges.map(badge), aside(scan.reason)),
    ...figures,
  );
}

function sort() {
  const [key, sign] = [state.get("sort") ?? "rank", state.has("down") ? -1 : 1];
  for (const { dataset, parentElement } of headings) {
    const way = sign > 0 ? "ascending" : "descending";
    parentElement.ariaSort = dataset.key === state.get("sort") ? way : null;
  }
  const order = ["name", "date"].includes(key) ? collator.compare : (a, b) => a - b;
  const unknown = (scan) => scan[key] === null || scan[key] === "";
  scans.sort((a, b) => unknown(a) - unknown(b) || sign * order(a[key], b[key]) || a.rank - b.rank);
}

function show(changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (value) state.set(name, value);
    else state.delete(name);
  }
  history.replaceState(null, "", `#${state}`);
  const words = (state.get("text") ?? "").toLowerCase().split(/\s+/);
  const group = state.get("group");
  const chosen = scans.filter(
    (scan) => (!group || scan.group === group) && words.every((word) => scan.text.includes(word)),
  );
  const first = state.get("first") < chosen.length ? Number(state.get("first")) : 0;
  const last = Math.min(first + PAGE, chosen.length);
  element("rows").replaceChildren(...chosen.slice(first, last).map(row));
  element("count").value = last ? `${first + 1} to ${last} of ${chosen.length}` : "No scans";
  element("previous").disabled = first === 0;
  element("next").disabled = last === chosen.length;
  element("previous").onclick = () => show({ first: Math.max(first - PAGE, 0) });
  element("next").onclick = () => show({ first: last });
}

for (const button of headings) {
  button.addEventListener("click", () => {
    if (button.parentElement.ariaSort === "ascending") state.set("down", 1);
    else state.delete("down");
    state.set("sort", button.dataset.key);
    sort();
    show({ first: 0 });
  });
}
element("controls").addEventListener("input", () =>
  show({ text: controls.text.value, group: controls.group.value, first: 0 }),
);
element("controls").addEventListener("submit", (event) => event.preventDefault());
controls.text.value = state.get("text") ?? "";
controls.group.value = state.get("group") ?? "";
sort();
show({});
