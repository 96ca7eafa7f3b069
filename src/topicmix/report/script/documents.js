// A topic's example documents, and their filters by group and period.

const EXAMPLE_KINDS = [
  ["typical", "Typical documents", "They are most clearly about this topic."],
  ["borderline", "Borderline documents", "This is their largest topic, but by the least lead."],
  ["additional", "More documents", ""],
];
const INITIAL_EXAMPLE_COUNT = 4; // per kind
const MIN_HIGHLIGHT_LIFT = 5; // minimum ratio of a topic's share of a word to its corpus share

// In the order of each example's `facets`.
const facets = [
  ...data.groups.map((panel) => ({ panel, name: getColumnName(panel), labels: panel.labels })),
  ...(data.trend ? [{
    panel: data.trend,
    name: "period",
    labels: data.trend.periods.map(({ period }) => period),
  }] : []),
];

function getExamples(topic) {
  const byText = new Map(); // Two members of a merged topic may quote the same document.
  for (const id of topic.memberIds) {
    data.topics[id].examples.forEach((example, rank) => byText.set(example.text, [rank, example]));
  }
  return [...byText.values()].sort((a, b) => a[0] - b[0]).map(([, example]) => example);
}

/** Returns [topic, proportion] pairs, starting with the topic that `example` illustrates. */
function getProportions(example) {
  const proportions = new Map();
  for (const [id, share] of example.proportions) {
    if (topicsById[id]) proportions.set(topicsById[id], Math.min((proportions.get(topicsById[id]) ?? 0) + share, 1));
  }
  return [...proportions];
}

/** Highlights each word of `text` in the color of the topic in `proportions` that best explains it. */
function highlightWords(text, proportions) {
  const nodes = [];
  let offset = 0;
  for (const { start, end, word } of tokenize(text)) {
    if (word === undefined) continue;
    const wordTopics = getWordTopics(word);
    const weights = proportions.map(([topic, share]) => {
      const fraction = sum(wordTopics.map(([id, wordShare]) => (topicsById[id] === topic ? wordShare : 0)));
      return fraction < Math.min(MIN_HIGHLIGHT_LIFT * topic.share, 0.5) ? 0 : (fraction * share) / topic.share;
    });
    const highlight = weights.indexOf(getPositiveMax(weights));
    if (highlight < 0) continue;
    const attributes = { class: `highlight${highlight}`, title: proportions[highlight][0].name };
    nodes.push(text.slice(offset, start), createElement("mark", attributes, text.slice(start, end)));
    offset = end;
  }
  return [...nodes, text.slice(offset)];
}

/** `setFilter(facet, index)` is called for a click on the document's group or date. */
function createExample(example, setFilter) {
  const proportions = example.kind === "outlier" ? [] : getProportions(example);
  const tags = facets.map(({ panel, name, labels }, facet) => {
    const index = example.facets[facet];
    const text = (panel === data.trend && example.date) || labels[index];
    if (!text) return null;
    if (index < 0 || !setFilter) return createElement("span", { class: "chip" }, createUserText(text));
    const title = `Show only this ${name}: ${labels[index]}`;
    return createButton(createUserText(text), () => setFilter(facet, index), { class: "chip", title });
  });
  const topicLinks = proportions.map(([topic, share], highlight) =>
    createLink(
      getTopicRoute(topic),
      { class: `chip highlight${highlight}` },
      `${Math.round(100 * share)}% `,
      createUserText(topic.name),
    ),
  );
  return createElement(
    "article",
    {},
    createElement(
      "div",
      { class: "chips" },
      tags,
      createElement("span", { class: "muted id" }, createUserText(example.id)),
    ),
    createElement("p", { dir: "auto" }, highlightWords(example.text, proportions)),
    createElement("div", { class: "chips" }, topicLinks),
  );
}

/** Returns the card's `node`, and a factory of chart click handlers that filter it. */
function createDocumentsCard(topic) {
  const examples = getExamples(topic);
  const selected = facets.map(() => -1);
  const node = createElement("section", { class: "card", id: "documents", tabindex: -1 });
  const setFilter = (facet, index) => {
    selected[facet] = index;
    rerender(node, render());
  };
  const setFilterAndScroll = (facet, index) => {
    setFilter(facet, index);
    node.focus({ preventScroll: true });
    if (node.getBoundingClientRect().top < 0) node.scrollIntoView();
  };

  function createFilterSelect({ name, labels }, facet) {
    const options = labels.map((label, index) => {
      const count = examples.filter((example) => example.facets[facet] === index).length;
      return (count || index === selected[facet]) && [index, `${label} (${count})`];
    });
    const allOptions = [[-1, `Any ${name}`], ...options.filter(Boolean)];
    return (
      allOptions.length > 1 &&
      createSelect(`Filter by ${name}`, allOptions, selected[facet], (value) => setFilter(facet, value))
    );
  }

  function render() {
    const shown = examples.filter((example) =>
      selected.every((index, facet) => index < 0 || example.facets[facet] === index),
    );
    const lists = EXAMPLE_KINDS.map(([kind, heading, description]) => {
      const ofKind = shown.filter((example) => example.kind === kind);
      return (
        ofKind.length > 0 &&
        createElement(
          "div",
          { "data-kind": kind },
          createElement("h4", {}, heading, " ", createElement("span", { class: "muted" }, description)),
          createTruncatedList(ofKind, INITIAL_EXAMPLE_COUNT, (visible, moreButton) => [
            createElement(
              "div",
              { class: "articles" },
              visible.map((example) => createExample(example, setFilterAndScroll)),
            ),
            moreButton,
          ]),
        )
      );
    });
    const status =
      shown.length === examples.length
        ? `This report quotes ${formatCount(examples.length, "document")} of the topic.`
        : `The filter leaves ${shown.length} of the ${examples.length} that this report quotes.`;
    return [
      createElement("h3", {}, "Documents"),
      createElement("p", { class: "muted", role: "status" }, status, " Words are coloured by topic."),
      createElement("div", { class: "controls" }, facets.map(createFilterSelect)),
      lists,
    ];
  }

  const createFilterHandler = (panel) => (row, event) => {
    setFilter(
      facets.findIndex((facet) => facet.panel === panel),
      row.facet,
    );
    // Scrolling would hide the tooltip that a tap has just opened.
    if (event.pointerType !== "touch") node.scrollIntoView({ block: "nearest", behavior: "smooth" });
  };
  return { node: setChildren(node, render()), filterBy: createFilterHandler };
}
