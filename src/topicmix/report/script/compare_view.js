// The view that compares topics over time, and groups across all the topics.

const MAX_COMPARED = 6;
const DEFAULT_TREND_COUNT = 3;
const INITIAL_COMPARED_TOPIC_COUNT = 24;
const canCompare = hasTrend || groupPanels.length > 0 || data.effectTerms > 0;

// The user's selection, which persists across navigation.
const comparison = { topics: null, panel: 0, groups: null, term: 0 };

function renderCompareView() {
  return [
    hasTrend && createComponent(renderTrendComparison),
    groupPanels.length > 0 && createComponent(renderGroupComparison),
    data.effectTerms > 0 && createComponent(renderEffectsSection),
  ];
}

/** Creates a menu that adds a value to `selected`, and a button that removes each value. */
function createPicker(noun, options, selected, onChange) {
  const names = new Map(options);
  const others = options.filter(([value]) => !selected.includes(value));
  // Arrow keys fire `change` on a closed select, so only the button adds the value.
  let next = others[0]?.[0];
  const addControl = others.length > 0 && selected.length < MAX_COMPARED && createElement(
    "div",
    { class: "add-control" },
    createSelect(`The ${noun} to add`, others, next, (value) => (next = value)),
    createButton(`Add ${noun}`, () => onChange([...selected, next])),
  );
  const chips = selected.map((value, index) => createButton(
    [createUserText(names.get(value)), selected.length > 1 && " ×"],
    () => selected.length > 1 && onChange(selected.filter((other) => other !== value)),
    { class: "chip selected", style: `--color:${data.colors[index]}`, "aria-label": `Remove ${names.get(value)}` },
  ));
  return createElement("div", { class: "controls picker" }, addControl, chips);
}

function renderTrendComparison(refresh) {
  const changes = [data.changes?.rising, data.changes?.falling].flatMap((findings) => findings?.slice(0, 2) ?? []);
  const defaults = getDistinctTopics([...changes.map(([id]) => id), ...topics.map(({ id }) => id)]);
  const selected = getDistinctTopics(comparison.topics ?? []);
  const shown = selected.length ? selected : defaults.slice(0, DEFAULT_TREND_COUNT);
  const onChange = (ids) => {
    comparison.topics = ids;
    refresh();
  };
  return createSection(
    "Topics over time",
    `Compare up to ${MAX_COMPARED} topics.`,
    createPicker("topic", topics.map(({ id, label }) => [id, label]), shown.map(({ id }) => id), onChange),
    createTrendsFigure(shown, {
      heading: "Shares over time",
      height: (width) => Math.min(340, 0.7 * width),
      hasCustomLegend: true,
    }),
  );
}

/** Preselects `group`, for a link from the overview. */
function selectComparedGroup(panel, group) {
  if (groupPanels[panel]?.labels[group] === undefined) return;
  const others = rankGroupsBySize(groupPanels[panel]).filter((other) => other !== group);
  Object.assign(comparison, { panel, groups: [group, ...others.slice(0, 1)] });
}

const rankGroupsBySize = ({ sizes }) => range(sizes.length).sort((a, b) => sizes[b] - sizes[a]);

function renderGroupComparison(refresh) {
  const panel = groupPanels[comparison.panel];
  const groups = comparison.groups ?? rankGroupsBySize(panel).slice(0, 2);
  const update = (changes) => {
    Object.assign(comparison, changes);
    refresh();
  };
  const columnNames = groupPanels.map((other, i) => [i, getColumnName(other)]);
  return createElement("div", { id: "groups" }, createSection(
    "Groups across all topics",
    `Compare up to ${MAX_COMPARED} groups.`,
    columnNames.length > 1 && createElement("div", { class: "controls" },
      createSelect("The column", columnNames, comparison.panel, (index) => update({ panel: index, groups: null }))),
    createPicker("group", [...panel.labels.entries()], groups, (selected) => update({ groups: selected })),
    createColumns(createGroupsFigure(panel, groups), createDeviationsFigure(panel, groups[0])),
  ));
}

function createGroupsFigure(panel, groups) {
  const byTopic = topics.map((topic) => groups.map((group, color) => ({
    ...getShare(panel, topic, group),
    topic: topic.id,
    label: topic.label,
    series: panel.labels[group],
    color,
  })));
  const getRange = (rows) => {
    const shares = rows.map(({ share }) => share);
    return getPositiveMax(shares) - (rows.length > 1 ? Math.min(...shares) : 0);
  };
  byTopic.sort((a, b) => getRange(b) - getRange(a));
  return createTruncatedList(byTopic, INITIAL_COMPARED_TOPIC_COUNT, (shown, moreButton) => createFigure({
    kind: "groups",
    title: `Topics by ${getColumnName(panel)}`,
    caption: captions.groups,
    note: `The largest differences come first. ${getPanelNote(panel, topics)}`,
    rows: shown.flat(),
    footer: moreButton,
    onClick: openTopic,
  }));
}

/** A long list initially shows the `rows` with the largest absolute estimates. */
function createDifferencesFigure(rows, options) {
  const bySize = [...rows].sort((a, b) => Math.abs(b.estimate) - Math.abs(a.estimate));
  return createTruncatedList(bySize, INITIAL_COMPARED_TOPIC_COUNT, (shown, moreButton) => createFigure({
    kind: "effects",
    caption: captions.effects,
    rows: [...shown].sort((a, b) => b.estimate - a.estimate),
    footer: moreButton,
    onClick: openTopic,
    ...options,
  }));
}

function createDeviationsFigure(panel, group) {
  const rows = topics.map((topic) => {
    const overall = sum(topic.memberIds.map((id) => panel.overall[id]));
    const { share, low, high } = getShare(panel, topic, group);
    const subtractOverall = (value) => (value === null ? null : Number((value - overall).toFixed(5)));
    return {
      topic: topic.id,
      label: topic.label,
      estimate: subtractOverall(share),
      low: subtractOverall(low),
      high: subtractOverall(high),
    };
  });
  return createDifferencesFigure(rows, {
    title: `${panel.labels[group]}, against all the groups`,
    heading: [createUserText(panel.labels[group]), ", against all the groups"],
    note: "These are the group's own 95% intervals, less the overall share.",
  });
}

function renderEffectsSection(refresh) {
  const onChange = (term) => {
    comparison.term = term;
    refresh();
  };
  const omittedCount = data.effectTerms - data.effects.length;
  const shown = data.effects[comparison.term];
  return createSection(
    "Effects",
    "From a regression of the topics as they were before any edits here." +
      (omittedCount ? ` There was no room for ${formatCount(omittedCount, "term")}.` : ""),
    data.effects.length > 1 && createElement("div", { class: "controls" },
      createSelect("The term", data.effects.map(({ term }, i) => [i, term]), comparison.term, onChange)),
    shown && createDifferencesFigure(shown.rows, { title: `The effect of ${shown.term}`, onClick: null }),
  );
}
