"use strict";

const find = (id) => document.getElementById(id);
const { steps, losses, peaks } = JSON.parse(find("data").textContent);
const rows = [...document.querySelectorAll("tbody tr")];
const stepAt = (index) => steps.find((step) => String(step.index) === String(index));
const shownRows = () => rows.filter((row) => !row.hidden);
let marked;

function mark(step) {
  marked = step;
  for (const element of document.querySelectorAll("[data-step]")) {
    const target = element.querySelector(".column") ?? element;
    target.classList.toggle("marked", element.dataset.step === String(step.index));
  }
  if (find("timeline")) {
    find("choice").value = step.index;
    find("about").textContent = `${step.timed}. ${step.pipeline.note}`;
    drawTimeline(find("timeline"), step.pipeline);
  }
}

function choose(index) {
  mark(stepAt(index));
  history.replaceState({ index }, ""); // for Back to return to
}

// After a click, shows the step's pipeline. Without one, a chart leads to the row, and back.
function reveal(clicked) {
  const row = rows.find((each) => each.classList.contains("marked"));
  if (row.hidden) filterBy((find("filter").value = ""));
  const box = find("steps");
  if (row !== clicked) box.scrollTop = row.offsetTop - box.clientHeight / 2;
  const chart = find("timeline") ?? (row === clicked ? find("times") : null);
  (chart?.parentNode ?? row).scrollIntoView({ block: "nearest" });
}

const plainly = (text) => text.toLowerCase().replaceAll("×", "x");

// A word with * or ? must match a whole name or cell, as with --layer. Any other may be a part.
function matcher(word) {
  if (!/[*?]/.test(word)) return (text) => text.includes(word);
  const fits = (part, text, at) => [...part].every((c, i) => c === text[at + i] || c === "?");
  const parts = word.split("*");
  return (text) => {
    let at = 0;
    return parts.every((part, index) => {
      const [isFirst, isLast] = [index === 0, index === parts.length - 1];
      const room = text.length - part.length;
      if (isLast && !isFirst) at = Math.max(at, room);
      while (!isFirst && at <= room && !fits(part, text, at)) at += 1;
      if (at > room || !fits(part, text, at)) return false;
      at += part.length;
      return !isLast || at === text.length;
    });
  };
}

function filterBy(text) {
  const words = plainly(text).split(/\s+/).filter(Boolean).map(matcher);
  for (const row of rows) {
    const parts = [...row.querySelectorAll(".name, td:not(.number, :has(.name))")];
    const found = words.map((fits) => parts.filter((part) => fits(plainly(part.textContent))));
    row.hidden = !found.every((some) => some.length);
    for (const name of row.querySelectorAll(".name")) {
      name.classList.toggle("match", found.flat().includes(name));
    }
  }
  const count = shownRows().length;
  find("count").value = count < rows.length ? `${count} of ${rows.length} steps` : "";
  find("steps").scrollTop = 0;
  draw();
}

// Tab stops at one row only, so that a long table is no trap. The arrow keys reach the others.
function tabTo(stop) {
  for (const row of rows) row.tabIndex = row === stop ? 0 : -1;
}

function onKey(event) {
  const row = event.target.closest("[data-step]");
  if (!row) return;
  const shown = shownRows();
  const at = shown.indexOf(row);
  const next = { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: shown.length - 1 }[event.key];
  if (event.key === "Enter" || event.key === " ") row.click();
  else if (at >= 0 && next !== undefined) shown[next]?.focus();
  else return;
  event.preventDefault();
}

function sortBy(heading) {
  const numeric = heading.classList.contains("number");
  const first = numeric && heading.cellIndex > 0 ? "descending" : "ascending";
  const second = first === "ascending" ? "descending" : "ascending";
  const order = heading.getAttribute("aria-sort") === first ? second : first;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", order);

  const compare = (a, b) =>
    numeric
      ? Number(a.dataset.key) - Number(b.dataset.key) || 0
      : a.textContent.localeCompare(b.textContent, "en", { numeric: true });
  const sign = order === "ascending" ? 1 : -1;
  const cell = (row) => row.cells[heading.cellIndex];
  const isEmpty = (row) => !cell(row).textContent;
  rows.sort((a, b) => isEmpty(a) - isEmpty(b) || sign * compare(cell(a), cell(b)));
  tabTo(shownRows()[0]);
  document.querySelector("tbody").append(...rows);
  find("steps").scrollTop = 0;
  find("steps").scrollIntoView({ block: "nearest" });
}

function draw() {
  const indices = new Set(shownRows().map((row) => Number(row.dataset.step)));
  const shown = (items) => items.filter((item) => indices.has(item.index));
  if (find("losses")) drawErrors(find("losses"), shown(losses));
  if (find("errors")) drawErrors(find("errors"), shown(steps));
  if (find("roofline")) drawRoofline(find("roofline"), shown(steps), peaks);
  drawTimes(find("times"), shown(steps));
  if (marked) mark(marked);
  tabTo(shownRows()[0]);
}

// Sections stand in pairs. One that is left over takes the whole width.
function pairSections() {
  let single;
  for (const section of [...document.querySelectorAll("section"), null]) {
    const breaks = !section || section.classList.contains("wide");
    if (breaks) single?.classList.add("alone");
    single = breaks || single ? null : section;
  }
}

document.documentElement.classList.add("scripted");
pairSections();
if (find("choice")) {
  for (const step of steps) find("choice").add(new Option(step.label, step.index));
  find("choice").addEventListener("change", (event) => choose(event.target.value));
}
find("filter").addEventListener("input", (event) => filterBy(event.target.value));
document.addEventListener("keydown", onKey);
document.querySelector("tbody").addEventListener("focusin", ({ target }) => tabTo(target));
document.addEventListener("click", ({ target }) => {
  const [heading, step] = [target.closest("th"), target.closest("[data-step]")];
  if (heading) sortBy(heading);
  if (!step) return;
  choose(step.dataset.step);
  if (getSelection().isCollapsed) reveal(step); // not while a name is being copied
});

const slowestFirst = [...steps].sort((a, b) => b.own - a.own);
marked =
  stepAt(history.state?.index) ??
  steps.find((step) => step.failed) ??
  slowestFirst.find((step) => step.macs) ??
  slowestFirst[0];
draw();
new ResizeObserver(draw).observe(find("times"));
