// The topic view: one topic, beside the list of all topics or of the search results.

const INITIAL_GROUP_COUNT = 10;
const QUALITY_METRICS = [
  ["Coherence", "How often the top words share a document (NPMI, from −1 to 1)."],
  ["Exclusivity", "How much of their probability is in this topic."],
  ["Diversity", "How few of them lead other topics too."],
];
let relevanceWeight = data.slider.weight;

const listPane = createElement("nav", { id: "list", class: "card", "aria-label": "Topics", keydown: handleListKey });
const topicPane = createElement("div", { id: "topic", class: "stack" });
const topicBrowser = createElement("div", { class: "browser" }, listPane, topicPane);

function renderList() {
  const query = getById("search").value.trim();
  const { heading, items, footer } = query ? renderSearchResults(query) : {
    heading: "Share of the corpus",
    items: topics.map((topic) => createShareItem(topic)),
  };
  const status = createElement("p", { id: "list-status", class: "muted", role: "status" }, heading);
  setChildren(listPane, status, footer, createElement("ol", { class: "items" }, items));
}

function renderSearchResults(query) {
  const { terms, unknown, results, suggestions } = searchTopics(query);
  const quoteAll = (texts) => texts.map((text, i) => [i ? ", “" : "“", createUserText(text), "”"]);
  const formatShare = (share) => (share < 0.0005 ? "under 0.1%" : formatPercent(share));
  const getMean = (shares) => sum(shares.map((share) => share ?? 0)) / (shares.length || 1);
  const maxShare = getPositiveMax(results.map(({ shares }) => getMean(shares)));
  const items = results.map(({ topic, shares, score }) => {
    const known = terms.flatMap(({ text }, i) => (shares[i] === undefined ? [] : [[text, shares[i]]]));
    if (!known.length) return createTopicItem(topic, score === Infinity ? "by number" : "by name", null);
    if (terms.length === 1) return createTopicItem(topic, formatShare(shares[0]), shares[0] / maxShare);
    const termShares = known.map(([text, share], i) => [i > 0 && ", ", createUserText(text), ` ${formatShare(share)}`]);
    return createTopicItem(
      topic,
      "",
      getMean(shares) / maxShare,
      createElement("span", { class: "words" }, termShares),
    );
  });
  const searchFor = (word) => () => {
    getById("search").value = word;
    getById("search").focus();
    renderList();
    markCurrentItem();
  };
  const scope = data.index.isComplete ? "the model's words" : "the commonest words, which this page has";
  return {
    items,
    heading: [
      terms.length > 0 && ["Share of the uses of ", quoteAll(terms.map(({ text }) => text)), ". "],
      !results.length && "No topic was found. ",
      unknown.length > 0 && (terms.length > 0 || !results.length) && [`Not among ${scope}: `, quoteAll(unknown), "."],
    ],
    footer:
      suggestions.length > 0 &&
      createElement(
        "div",
        { class: "chips" },
        suggestions.map((word) => createButton(createUserText(word), searchFor(word), { class: "chip" })),
      ),
  };
}

/** Marks the current topic, and makes it the list's only tab stop. Arrow keys move from there. */
function markCurrentItem() {
  const items = [...listPane.querySelectorAll("a")];
  const current = items.find((item) => item.hash === `#${route}`);
  for (const item of items) {
    if (item === current) item.setAttribute("aria-current", "true");
    else item.removeAttribute("aria-current");
    item.tabIndex = item === (current ?? items[0]) ? 0 : -1;
  }
  if (!current) return;
  const minScrollTop = current.offsetTop + current.offsetHeight - listPane.clientHeight;
  listPane.scrollTop = Math.min(Math.max(listPane.scrollTop, minScrollTop), current.offsetTop);
}

function handleListKey(event) {
  const items = [...listPane.querySelectorAll("a")];
  const index = items.indexOf(event.target);
  const next = { ArrowDown: index + 1, ArrowUp: index - 1, Home: 0, End: items.length - 1 }[event.key];
  if (index < 0 || next === undefined) return;
  event.preventDefault();
  items[next]?.focus();
  const isTopicVisible = topicPane.offsetWidth > 0; // A narrow screen shows the list or the topic.
  if (items[next] && isTopicVisible) navigate(items[next].hash.slice(1), { replace: true, keepFocus: true });
}

function renderTopic(topic) {
  const documents = data.excerpts ? createDocumentsCard(topic) : null;
  const charts = [
    hasTrend &&
      createTrendsFigure([topic], {
        kind: "trend",
        heading: "Over time",
        onClick: documents?.filterBy(data.trend),
      }),
    ...groupPanels.map((panel) =>
      createTruncatedList(getGroupRows(panel, topic), INITIAL_GROUP_COUNT, (rows, moreButton) =>
        createGroupFigure(panel, topic, rows, { footer: moreButton, onClick: documents?.filterBy(panel) }),
      ),
    ),
  ].filter(Boolean);
  const left = [createWordsCard(topic), ...(charts.length > 1 ? [createRelatedCard(topic)] : [])];
  const right = [...charts, ...(charts.length > 1 ? [] : [createRelatedCard(topic)])];
  return [
    createTopicHeading(topic),
    createColumns(createElement("div", { class: "stack" }, left), createElement("div", { class: "stack" }, right)),
    documents?.node,
    !topic.isMerged && createQualityCard(topic),
  ];
}

function createTopicHeading(topic) {
  const hasTheme = data.themes && topics.some((other) => other !== topic && other.theme === topic.theme);
  const createNeighborLink = (step, text) => {
    const other = topics[topics.indexOf(topic) + step];
    return other && createLink(getTopicRoute(other), {}, text);
  };
  return createElement(
    "div",
    { class: "heading", style: `--color:${getTopicColor(topic)}` },
    createElement(
      "div",
      { class: "pager" },
      createLink("topics", {}, "All topics"),
      createNeighborLink(-1, "Previous"),
      createNeighborLink(1, "Next"),
    ),
    createElement("h2", { id: "name", tabindex: -1 }, createTopicName(topic)),
    createMutedText(
      `${formatPercent(topic.share)} of the corpus`,
      hasTheme && [", in the theme ", "“", createUserText(getThemeName(topic.theme)), "”"],
      topic.isMerged && `, merged from topics ${topic.memberIds.join(", ")}`,
    ),
    createEditToolbar(topic),
  );
}

function createWordsCard(topic) {
  const handleInput = ({ target }) => {
    relevanceWeight = Number(target.value);
    const figure = [...figures].find(({ container }) => node.contains(container));
    setFigureRows(figure, getTopWords(topic, relevanceWeight));
  };
  const slider = createElement("input", {
    id: "relevance",
    type: "range",
    min: 0,
    max: 1,
    step: 1 / data.slider.steps,
    value: relevanceWeight,
    "aria-label": "From distinctive words to frequent ones",
    input: handleInput,
  });
  const negativeWords = topic.isMerged ? [] : data.topics[topic.id].negativeWords;
  const node = createWordsFigure(topic, relevanceWeight, {
    controls: createElement("label", { class: "slider" }, "Distinctive", slider, "Frequent"),
    footer:
      negativeWords.length > 0 &&
      createElement(
        "div",
        { id: "negative-words", class: "chips" },
        createElement("h4", {}, "Words against"),
        negativeWords.map((word) => createElement("span", { class: "chip highlight1" }, createUserText(word))),
      ),
  });
  return node;
}

function createRelatedCard(topic) {
  const ids = topic.memberIds.flatMap((id) => data.topics[id].related);
  const related = getDistinctTopics(ids).filter((other) => other !== topic);
  const items = related.map((other) =>
    createTopicItem(other, formatPercent(other.share), null, createWordList(other, 6)),
  );
  return items.length > 0 && createCard("Topics with similar words", createElement("ol", { class: "items" }, items));
}

function createQualityCard({ id }) {
  const metrics = QUALITY_METRICS.map(([name, description], i) => {
    const score = data.topics[id].quality[i];
    const rank = 1 + data.topics.filter(({ quality }) => quality[i] > score).length;
    const rankNote = score !== null && data.topics.length > 1 && ` It ranks ${rank} of ${data.topics.length}.`;
    return createElement(
      "div",
      {},
      createElement("b", {}, score?.toFixed(2) ?? "–"),
      name,
      createMutedText(description, rankNote),
    );
  });
  return createCard("Quality", createElement("div", { class: "quality" }, metrics));
}
