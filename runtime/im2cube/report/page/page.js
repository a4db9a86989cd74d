"use strict";

const find = (id) => document.getElementById(id);
const { steps, peaks } = JSON.parse(find("data").textContent);
const rows = [...document.querySelectorAll("tbody tr")];
const stepAt = (index) => steps.find((step) => String(step.index) === String(index));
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

function filterBy(text) {
  const words = text.toLowerCase().split(/\s+/);
  for (const row of rows) {
    const cells = [...row.querySelectorAll("td:not(.number)")];
    const said = cells.map((cell) => cell.textContent.toLowerCase()).join("\n");
    row.hidden = !words.every((word) => said.includes(word));
  }
  const shown = rows.filter((row) => !row.hidden).length;
  find("count").value = shown < rows.length ? `${shown} of ${rows.length} steps` : "";
  find("steps").scrollTop = 0;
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
  rows.sort((a, b) => sign * compare(cell(a), cell(b)));
  document.querySelector("tbody").append(...rows);
  find("steps").scrollTop = 0;
  find("steps").scrollIntoView({ block: "nearest" });
}

function draw() {
  if (find("errors")) drawErrors(find("errors"), steps);
  if (find("roofline")) drawRoofline(find("roofline"), steps, peaks);
  drawTimes(find("times"), steps);
  if (marked) mark(marked);
}

if (find("choice")) {
  for (const step of steps) find("choice").add(new Option(step.label, step.index));
  find("choice").addEventListener("change", (event) => choose(event.target.value));
}
find("filter").addEventListener("input", (event) => filterBy(event.target.value));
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
