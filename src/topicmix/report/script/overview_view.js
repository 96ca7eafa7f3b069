// The overview: corpus statistics, topics or themes, significant findings, and methods.

const INITIAL_TOPICS_PER_THEME = 5;
const MAX_CHANGES = 4;
const INITIAL_DIFFERENCE_COUNT = 6;
const INITIAL_OUTLIER_COUNT = 1;

const createSection = (heading, description, ...content) =>
  createElement(
    "section",
    { class: "stack" },
    createElement("div", {}, createElement("h2", {}, heading), createMutedText(description)),
    content,
  );

function renderOverview() {
  return [
    createCorpusStatistics(),
    data.themes ? createThemesSection() : createTopicsSection(),
    createChangesSection(),
    createDifferencesSection(),
    createColumns(createOutliersCard(), createMethodsCard()),
    createSelectionFigure(),
  ];
}

function createCorpusStatistics() {
  const createStatistic = (value, ...name) =>
    createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, value));
  const periods = hasTrend ? data.trend.periods.map(({ period }) => period) : [];
  return createElement(
    "dl",
    { class: "statistics" },
    createStatistic(
      formatNumber(data.documents),
      "documents",
      data.empty > 0 && `, ${formatNumber(data.empty)} of them empty`,
    ),
    createStatistic(
      formatNumber(topics.length),
      topics.length > 1 ? "topics" : "topic",
      data.themes && ` in ${formatCount(new Set(topics.map(({ theme }) => theme)).size, "theme")}`,
    ),
    createStatistic(formatNumber(data.vocabulary), "distinct words"),
    hasTrend &&
      createStatistic(
        [...new Set([periods[0], periods.at(-1)])].join(" to "),
        formatCount(periods.length, "period"),
        data.trend.column && [" by ", createUserText(data.trend.column)],
      ),
    groupPanels.map((panel) =>
      createStatistic(
        formatNumber(panel.labels.length + panel.notShown),
        "groups by ",
        createUserText(getColumnName(panel)),
      ),
    ),
  );
}

function createTopicsSection() {
  const items = topics.map((topic) => createShareItem(topic, createWordList(topic, 8)));
  const list = createElement("ol", { class: "card items tiles" }, items);
  return createSection("Topics", "Each has its share of the corpus. Choose one to read it.", list);
}

function createThemesSection() {
  const themes = data.themes.names
    .map((_, theme) => {
      const members = topics.filter((topic) => topic.theme === theme);
      return {
        name: members.length > 1 ? getThemeName(theme) : members[0]?.name,
        members,
        share: sum(members.map(({ share }) => share)),
      };
    })
    .filter(({ members }) => members.length)
    .sort((a, b) => b.share - a.share);
  const cards = themes.map(({ name, members, share }) =>
    createElement(
      "section",
      { class: "card theme", style: `--color:${getTopicColor(members[0])}` },
      createElement("h3", {}, createUserText(name), createElement("span", {}, formatPercent(share))),
      createTruncatedList(members, INITIAL_TOPICS_PER_THEME, (shown, moreButton) => [
        createElement(
          "ol",
          { class: "items" },
          shown.map((topic) => createShareItem(topic, createWordList(topic, 5))),
        ),
        moreButton,
      ]),
    ),
  );
  const segments = themes.map(({ name, members, share }) =>
    createElement("i", {
      style: `flex:${1000 * share};--color:${getTopicColor(members[0])}`,
      title: `${name}: ${formatPercent(share)}`,
    }),
  );
  return createSection(
    "Themes and their topics",
    "A theme is a group of related topics. Each has its share of the corpus. Choose a topic to read it.",
    createElement("div", { class: "stacked-bar", "aria-hidden": "true" }, segments),
    createElement("div", { class: "themes" }, cards),
  );
}

function createChangesSection() {
  if (!data.changes || !hasTrend) return null;
  const createColumn = (heading, verb, findings) => {
    const shown = findings.filter(([id]) => isUnedited(id)).slice(0, MAX_CHANGES);
    if (!shown.length) return createCard(heading, createMutedText(`No topic ${verb} by more than chance.`));
    const items = shown.map(([id, before, after], index) => {
      const item = createTopicItem(topicsById[id], `${formatPercent(before)} → ${formatPercent(after)}`, null);
      item.style.setProperty("--color", data.colors[index]);
      return item;
    });
    return createTrendsFigure(shown.map(([id]) => topicsById[id]), {
      heading,
      title: `${heading} topics`,
      footer: createElement("ol", { class: "items legend" }, items),
      hasCustomLegend: true,
      onClick: openTopic,
    });
  };
  const { early, late, rising, falling } = data.changes;
  return createSection(
    "Rising and falling",
    `The largest changes that are beyond chance, from the early documents (${early}) to the late ones (${late}).`,
    createColumns(createColumn("Rising", "rises", rising), createColumn("Falling", "falls", falling)),
  );
}

function createDifferencesSection() {
  const cards = groupPanels.map((panel) => {
    const findings = panel.findings.filter(([, id]) => isUnedited(id));
    const createItem = ([group, id]) =>
      createElement(
        "li",
        {},
        createLink(
          `compare-${groupPanels.indexOf(panel)}-${group}`,
          { class: "group" },
          createUserText(panel.labels[group]),
        ),
        createTopicLink(topicsById[id]),
        createElement(
          "span",
          { class: "value" },
          createElement("b", {}, formatPercent(panel.values[id][group][0])),
          ` against ${formatPercent(panel.overall[id])} overall`,
        ),
      );
    return createCard(
      ["By ", createUserText(getColumnName(panel))],
      findings.length === 0 && createMutedText("No group stands out by more than chance."),
      createTruncatedList(findings, INITIAL_DIFFERENCE_COUNT, (shown, moreButton) => [
        createElement("ol", { class: "differences" }, shown.map(createItem)),
        moreButton,
      ]),
    );
  });
  const description = "The topics in which a group stands out most, where that is beyond chance.";
  return cards.length > 0 && createSection("Where groups differ", description, cards);
}

function createOutliersCard() {
  const { count, isEstimate, hasDropped, examples } = data.outliers;
  const nonemptyCount = data.documents - data.empty;
  const summary = count
    ? `${isEstimate ? "About " : ""}${formatCount(count, "document")} (${formatPercent(count / nonemptyCount)}) ` +
      `${count > 1 ? "are" : "is"} ${hasDropped ? "of a dropped topic, or " : ""}too unlike the topics to be given one.`
    : `Every document with a known word fits a topic${isEstimate ? ", in a large sample" : ""}.`;
  return createCard(
    "What fits no topic",
    createElement(
      "p",
      {},
      summary,
      data.empty > 0 && ` Without any known word: ${formatCount(data.empty, "document")}.`,
    ),
    createTruncatedList(examples, INITIAL_OUTLIER_COUNT, (shown, moreButton) => [
      shown.map((example) => createExample(example)),
      moreButton,
    ]),
  );
}

function createMethodsCard() {
  // Odd segments were between backticks.
  const nodes = data.methods.split(/`+/).map((text, i) => (i % 2 ? createElement("code", {}, text) : text));
  return createCard("How it was made", createElement("p", { class: "prose" }, nodes));
}

function createSelectionFigure() {
  const options = { kind: "selection", title: "The number of topics", caption: captions.selection };
  return data.selection && createFigure({ ...options, rows: data.selection });
}
