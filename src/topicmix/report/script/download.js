// Downloads, and the export of figures as CSV, SVG or PNG.

const PIXELS_PER_POINT = 2;
const MAX_CANVAS_HEIGHT = 16000; // pixels; supported by every browser

// As in io/writers.py: a leading apostrophe keeps a spreadsheet from evaluating text as a formula.
const FORMULA_PATTERN = /^\s*[=+\-@＝＋－＠]|^[\t\r]/;
const NUMBER_PATTERN = /^[-+]?[0-9]+(?:[.,][0-9]+)?$/;

function downloadFile(name, contents, type) {
  const href = URL.createObjectURL(new Blob([contents], { type }));
  createElement("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

function formatCsvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = FORMULA_PATTERN.test(value) && !NUMBER_PATTERN.test(value) ? `'${value}` : value;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function getTableRows({ kind, rows }) {
  const names = data.specs[kind].usermeta.columns;
  return [names, ...rows.map((row) => names.map((name) => row[name]))];
}

/** An image is rendered again with its title, so it depends on neither screen nor color scheme. */
async function saveFigure(figure, format) {
  const stem = figure.title.replace(/[^\p{L}\p{N}]+/gu, "-").replace(/^-|-$/g, "");
  const name = `${[...stem].slice(0, 60).join("") || "chart"}.${format}`;
  if (format === "csv") {
    const lines = getTableRows(figure).map((row) => `${row.map(formatCsvCell).join(",")}\n`);
    downloadFile(name, `\ufeff${lines.join("")}`, "text/csv"); // Excel needs the BOM.
    return;
  }
  const container = createElement("div", {});
  const view = await embedChart(container, figure, null, true);
  if (format === "svg") {
    downloadFile(name, await view.toSVG(), "image/svg+xml");
  } else {
    const height = Number(container.querySelector("svg").getAttribute("height"));
    const canvas = await view.toCanvas(Math.min(PIXELS_PER_POINT, MAX_CANVAS_HEIGHT / height));
    canvas.toBlob((blob) => downloadFile(name, blob, "image/png"));
  }
  view.finalize();
}
