// The rows, titles and notes of the charts that several views share.

const captions = data.captions;
const hasTrend = data.trend?.periods.length > 0;
const groupPanels = data.groups.filter((panel) => panel.labels.length);
const getColumnName = (panel) => panel.column || "group";

/** On a touch screen, the first tap shows the tooltip, and only the second opens the topic. */
let lastTappedTooltip = null;
function openTopic(row, event) {
  const isFirstTap = event.pointerType === "touch" && lastTappedTooltip !== row.tip;
  lastTappedTooltip = row.tip;
  if (!isFirstTap && topicsById[row.topic]) navigate(getTopicRoute(topicsById[row.topic]));
}

/** Describes the assumptions and omissions of a chart of shares. */
function getPanelNote(panel, shown) {
  const unit = panel.periods ? "period" : "group";
  const column = panel.column ? `“${panel.column}”` : panel.periods ? "date" : "group";
  const samplingUnits = data.cluster ? `the values of “${data.cluster}”` : "documents";
  return [
    `Intervals treat ${samplingUnits} as independent.`,
    shown.some((topic) => topic.isMerged) && "A merged topic gets its intervals from topicmix edit.",
    panel.periods?.some(({ cut }) => cut) && "A dashed line marks a long gap, which is shortened.",
    panel.leftOut && `Left out for a blank or unreadable ${column}: ${formatCount(panel.leftOut, "document")}.`,
    panel.notShown && `Not shown: the ${formatCount(panel.notShown, `smallest ${unit}`)}.`,
  ].filter(Boolean).join(" ");
}

function createWordsFigure(topic, weight, overrides = {}) {
  return createFigure({
    kind: "words",
    heading: "Words",
    title: `Words of ${topic.label}`,
    caption: captions.words,
    rows: getTopWords(topic, weight),
    ...overrides,
  });
}

function createTrendsFigure(shown, overrides = {}) {
  const rows = data.trend.periods.flatMap((period, index) =>
    shown.map((topic, color) => ({
      ...period,
      ...getShare(data.trend, topic, index),
      facet: index,
      topic: topic.id,
      series: topic.label,
      color,
    })));
  return createFigure({
    kind: "trends",
    title: `${shown.length > 1 ? "Topics" : shown[0].label} over time`,
    caption: captions.trends,
    note: getPanelNote(data.trend, shown),
    rows,
    ...overrides,
  });
}

function getGroupRows(panel, topic) {
  return panel.labels
    .map((label, index) => ({ label, facet: index, ...getShare(panel, topic, index) }))
    .sort((a, b) => b.share - a.share);
}

function createGroupFigure(panel, topic, rows, overrides = {}) {
  return createFigure({
    kind: "group",
    heading: ["By ", createUserText(getColumnName(panel))],
    title: `${topic.label}, by ${getColumnName(panel)}`,
    caption: captions.groups,
    note: getPanelNote(panel, [topic]),
    rows,
    ...overrides,
  });
}
