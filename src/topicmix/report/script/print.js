// The print view, which is the same from any route: the overview, and then every topic.

const PRINT_WIDTH = 690; // pixels, of A4 or Letter within the margins
const PRINT_COLUMN_GAP = 24; // between two columns
const MAX_TOPICS_WITH_CHARTS = 60; // More charts would be slow, and take too many pages.
const MAX_PRINTED_GROUPS = 3; // per topic without charts
const MAX_PRINTED_WORDS = 10;
const MAX_PRINTED_EXAMPLES = 2;
let printViewEdits = null; // the `edits` with which the print view was rendered
let printViewPromise = null;

function preparePrintView() {
  if (printViewEdits !== edits) printViewPromise = renderPrintView();
  printViewEdits = edits;
  return printViewPromise;
}

const printReport = () => preparePrintView().then(() => print());

/** It awaits no timer, so that the charts are complete even if Chromium has begun to print. */
async function renderPrintView() {
  const printView = getById("print-view");
  printView.classList.remove("charts-ready");
  document.body.classList.add("has-print-view");
  const createEntry = topics.length <= MAX_TOPICS_WITH_CHARTS ? createFullEntry : createBriefEntry;
  const overview = renderUntruncated(renderOverview);
  setChildren(
    printView,
    overview,
    createElement("h2", { class: "new-page" }, "All the topics"),
    topics.map(createEntry),
  );
  for (const figure of [...figures].filter(({ container }) => printView.contains(container))) {
    const isHalfWidth = figure.container.closest(".columns");
    await drawFigure(figure, isHalfWidth ? (PRINT_WIDTH - PRINT_COLUMN_GAP) / 2 : PRINT_WIDTH);
  }
  printView.classList.add("charts-ready");
}

function createEntryHeading(topic) {
  const share = createElement("span", { class: "value" }, `${formatPercent(topic.share)} of the corpus`);
  return createElement(
    "h3",
    {},
    createElement("span", {}, createTopicName(topic)),
    share,
    createBar(topic.share / topics[0].share, getTopicColor(topic)),
  );
}

function createFullEntry(topic) {
  const noCaptions = { caption: "", note: "" };
  const isShort = (panel) => panel.labels.length <= INITIAL_GROUP_COUNT;
  const createGroupChart = (panel) => createGroupFigure(panel, topic, getGroupRows(panel, topic), noCaptions);
  const charts = [
    hasTrend && createTrendsFigure([topic], { ...noCaptions, kind: "trend", heading: "Over time", height: () => 110 }),
    groupPanels.filter(isShort).map(createGroupChart),
  ];
  const typical = getExamples(topic)
    .filter(({ kind }) => kind === "typical")
    .slice(0, MAX_PRINTED_EXAMPLES);
  const createQuotes = () => typical.map(({ text }) => createElement("blockquote", { dir: "auto" }, text));
  const listGroups = (panel) => createGroupList(panel, topic, Infinity);
  const words = createWordsFigure(topic, data.slider.weight, {
    ...noCaptions,
    rows: getTopWords(topic).slice(0, MAX_PRINTED_WORDS),
  });
  const hasCharts = hasTrend || groupPanels.some(isShort);
  return createElement(
    "section",
    { class: "entry" },
    createEntryHeading(topic),
    createColumns(
      createElement("div", {}, words, hasCharts && createQuotes()[0]),
      createElement("div", {}, hasCharts ? charts : createQuotes()),
    ),
    createElement(
      "div",
      { class: "chart-fallback" },
      createWordList(topic, Infinity),
      groupPanels.filter(isShort).map(listGroups),
      createQuotes(),
    ),
    groupPanels.filter((panel) => !isShort(panel)).map(listGroups),
  );
}

function createBriefEntry(topic) {
  const groups = groupPanels.map((panel) => createGroupList(panel, topic, MAX_PRINTED_GROUPS));
  return createElement(
    "section",
    { class: "entry brief" },
    createEntryHeading(topic),
    createWordList(topic, Infinity),
    groups,
  );
}

/** Lists the largest shares as text, which takes less space than a chart. */
function createGroupList(panel, topic, maxCount) {
  const rows = getGroupRows(panel, topic);
  const items = rows
    .slice(0, maxCount)
    .map(({ label, share }, i) => [i > 0 && "; ", createUserText(label), ` ${formatPercent(share)}`]);
  return createMutedText(
    createElement("b", {}, rows.length > maxCount ? "Highest by " : "By ", createUserText(getColumnName(panel)), ": "),
    items,
    ".",
  );
}
