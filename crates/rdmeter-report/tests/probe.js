// Runs at the end of a report's page, and replaces the page with what it found.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const box = (element) => element.getBoundingClientRect();
const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const faults = [];

function luminance(colour) {
  const linear = colour.match(/[\d.]+/g).map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4);
  return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2];
}

const page = luminance(getComputedStyle(document.body).backgroundColor);
for (const [selector, property, least] of [["li, td, p", "color", 4.5], ["text", "fill", 4.5], [".mark", "fill", 2.2]]) {
  for (const element of all(selector)) {
    const own = luminance(getComputedStyle(element)[property]);
    if ((Math.max(own, page) + 0.05) / (Math.min(own, page) + 0.05) < least) faults.push(`faint ${selector}`);
  }
}

if (all("#planted, img, link, a, iframe").length || all("script").length !== 1) faults.push("text became markup");
if (performance.getEntriesByType("resource").length) faults.push("it loaded something");
if (document.documentElement.scrollWidth > document.documentElement.clientWidth) faults.push("it is too wide");

for (const chart of all("svg.chart, svg.interval")) {
  chart.scrollIntoView({ block: "center", inline: "center" });
  const [frame, texts, marks] = [box(chart), all("text", chart), all(".mark, .square", chart)];
  for (const part of [...texts, ...marks]) {
    const { left, right, top, bottom } = box(part);
    const isInside = left >= frame.left - 1 && right <= frame.right + 1 && top >= frame.top - 1 && bottom <= frame.bottom + 1;
    if (!isInside || right === left) faults.push(`outside: ${part.textContent}`);
  }
  for (const text of texts) {
    if (texts.some((other) => other !== text && overlap(box(text), box(other)))) faults.push(`crowded: ${text.textContent}`);
  }
  for (const mark of marks) {
    const { x, y, width, height } = box(mark);
    const pointedAt = document.elementFromPoint(x + width / 2, y + height / 2);
    if (!pointedAt?.querySelector(":scope > title")) faults.push(`no value on hover: ${mark.textContent}`);
  }
}

const output = document.createElement("output");
output.textContent = JSON.stringify({
  faults: [...new Set(faults)],
  isDark: page < 0.5,
  headings: all("h2, figcaption b").map((heading) => heading.textContent),
  tips: all(".mark > title, .square > title").map((title) => title.textContent),
});
document.body.replaceChildren(output);
