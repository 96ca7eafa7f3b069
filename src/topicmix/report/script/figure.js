// Figures: a specification from charts/, rendered with its rows, caption and export buttons.

const compiledSpecs = new Map();
const figures = new Set();
const EXPORT_MARGIN = 12;
const TOOLTIP_OFFSET = 14;
const EMBED_OPTIONS = {
  renderer: "svg",
  ast: true, // Interpret expressions, because the Content-Security-Policy forbids eval.
  logLevel: 1, // Errors only. Vega warns about every layer that has no rows.
  actions: false,
  defaultStyle: false,
  tooltip: false,
};
let drawQueue = Promise.resolve();
let shouldTruncateLists = true;

/**
 * `figure` has `kind`, `title`, `caption` and `rows`. Optional: `heading` (replaces `title` on the
 * page), `signals`, `height(width)`, `note`, `controls`, `footer`, `onClick(row, event)`, and
 * `hasCustomLegend`, with which only an exported image gets Vega's legend.
 */
function createFigure(figure) {
  const container = createElement("div", { class: `chart ${figure.onClick ? "clickable" : ""}` });
  const table = createElement("div", { class: "data-table", hidden: true });
  const toggleTable = ({ target }) => {
    table.hidden = !table.hidden;
    target.setAttribute("aria-expanded", !table.hidden);
    setChildren(table, createTable(figure));
  };
  const createSaveButton = (format) =>
    createButton(format.toUpperCase(), () => saveFigure(figure, format), {
      "aria-label": `Save as ${format.toUpperCase()}: ${figure.title}`,
    });
  figures.add(Object.assign(figure, { container, table }));
  return createElement(
    "figure",
    { class: "card", "data-chart": figure.kind },
    createElement(
      "figcaption",
      {},
      createElement("h3", {}, figure.heading ?? figure.title),
      createMutedText(figure.caption),
    ),
    figure.controls && createElement("div", { class: "controls" }, figure.controls),
    container,
    figure.footer,
    figure.note && createMutedText(figure.note),
    createElement(
      "div",
      { class: "export" },
      createButton("Numbers", toggleTable, { "aria-expanded": "false" }),
      createElement("span", {}, "Save as"),
      ["svg", "png", "csv"].map(createSaveButton),
    ),
    table,
  );
}

function createTable(figure) {
  const [names, ...rows] = getTableRows(figure);
  const roundValue = (value) =>
    typeof value === "number" && !Number.isInteger(value) ? Number(value.toPrecision(3)) : value;
  const createRow = (tag, cells) =>
    createElement("tr", {}, cells.map((cell) => createElement(tag, {}, createUserText(`${roundValue(cell) ?? ""}`))));
  return createElement("table", {}, createRow("th", names), rows.map((row) => createRow("td", row)));
}

function setFigureRows(figure, rows) {
  Object.assign(figure, { rows, width: 0 });
  if (!figure.table.hidden) setChildren(figure.table, createTable(figure));
  drawFigures();
}

/** Draws new and resized figures one at a time, and releases those removed from the document. */
function drawFigures() {
  drawQueue = drawQueue.then(async () => {
    for (const figure of figures) {
      await drawFigure(figure);
      await new Promise((resolve) => setTimeout(resolve)); // Yield to input events.
    }
  });
  return drawQueue;
}

async function drawFigure(figure, width = figure.container.clientWidth) {
  if (!figure.container.isConnected) {
    figure.view?.finalize();
    figures.delete(figure);
  } else if (width && width !== figure.width) {
    figure.width = width;
    figure.view?.finalize();
    try {
      figure.view = await embedChart(figure.container, figure, width, false);
    } catch (error) {
      figure.container.textContent = "This browser cannot draw the chart. Its numbers are below.";
      console.error(error);
      return;
    }
    figure.view.addEventListener("click", (event, item) => {
      if (!item?.datum?.tip) return;
      showTooltip(event, item.datum.tip); // A touch screen has no hover.
      figure.onClick?.(item.datum, event);
    });
  }
}

/** Compiles the Vega-Lite specification `kind` to Vega. The result is cached, as this is slow. */
async function compileSpec(kind, isExport) {
  const key = `${kind} ${isExport}`;
  if (!compiledSpecs.has(key)) {
    const { title, ...untitled } = data.specs[kind];
    const overrides = isExport ? { title, padding: EXPORT_MARGIN } : { background: null };
    const spec = { ...untitled, ...overrides, datasets: { rows: [] } };
    const options = { ...EMBED_OPTIONS, renderer: "none" };
    const { vgSpec, finalize } = await vegaEmbed(createElement("div", {}), spec, options);
    finalize();
    compiledSpecs.set(key, JSON.stringify(vgSpec));
  }
  return JSON.parse(compiledSpecs.get(key));
}

async function embedChart(container, figure, width, isExport) {
  const spec = await compileSpec(figure.kind, isExport);
  spec.data.find(({ name }) => name === "rows").values = figure.rows.map((row) => ({ ...row }));
  const values = { heading: figure.title, ...figure.signals };
  for (const signal of spec.signals) if (signal.name in values) signal.value = values[signal.name];
  if (isExport) {
    spec.title.subtitle = figure.caption;
  } else {
    spec.width = width - 2 * spec.padding - 2;
    spec.height = figure.height?.(width) ?? spec.height;
    if (figure.hasCustomLegend) delete spec.legends;
  }
  const tooltip = (handler, event, item, text) => showTooltip(event, text);
  return (await vegaEmbed(container, spec, { ...EMBED_OPTIONS, mode: "vega", tooltip })).view;
}

function showTooltip(event, text) {
  const tooltip = getById("tooltip");
  tooltip.hidden = !text;
  if (!text) return;
  tooltip.textContent = text;
  const maxLeft = document.documentElement.clientWidth - tooltip.offsetWidth - 4;
  const topIfAbove = event.clientY - tooltip.offsetHeight - TOOLTIP_OFFSET;
  tooltip.style.left = `${Math.max(4, Math.min(event.clientX - tooltip.offsetWidth / 2, maxLeft))}px`;
  tooltip.style.top = `${topIfAbove > 0 ? topIfAbove : event.clientY + 2 * TOOLTIP_OFFSET}px`;
}

/** Shows `length` rows until expanded. `render` receives the rows, and the button or false. */
function createTruncatedList(rows, length, render) {
  let isExpanded = !shouldTruncateLists || rows.length <= 1.25 * length;
  return createComponent((refresh) => {
    const showAll = () => {
      isExpanded = true;
      refresh();
    };
    const moreButton = !isExpanded && createButton(`Show all ${formatNumber(rows.length)}`, showAll, { class: "more" });
    return render(isExpanded ? rows : rows.slice(0, length), moreButton);
  });
}

/** Calls `renderView` with list truncation disabled, for printing. */
function renderUntruncated(renderView) {
  shouldTruncateLists = false;
  const content = renderView();
  shouldTruncateLists = true;
  return content;
}
