// The topics after the user's edits. A merged topic has the id of its first member.

let topics = []; // the visible topics, by decreasing share
let topicsById = []; // indexed by the model's topic id; undefined for a dropped topic

function applyEdits() {
  const names = new Map(edits.rename.map(({ topic, name }) => [topic, name]));
  const mergedIdsById = new Map();
  for (const { topics: ids, name } of edits.merge) {
    names.set(ids[0], name);
    for (const memberId of ids) mergedIdsById.set(memberId, ids);
  }
  const dropped = new Set(edits.drop);
  topicsById = [];
  data.topics.forEach((original, id) => {
    const ids = mergedIdsById.get(id) ?? [id];
    if (dropped.has(id)) return;
    topicsById[id] = topicsById[ids[0]] ?? createTopic(ids, names.get(id) ?? original.name);
  });
  topics = getDistinctTopics(range(data.topics.length)).sort((a, b) => b.share - a.share);
}

function createTopic(memberIds, name) {
  const [id] = memberIds;
  const theme = data.themes?.ofTopic[id] ?? 0;
  return {
    id,
    memberIds,
    name,
    theme,
    label: `${id} · ${name}`,
    color: theme % data.colors.length,
    share: sum(memberIds.map((memberId) => data.topics[memberId].share)),
    isMerged: memberIds.length > 1,
  };
}

const getDistinctTopics = (ids) => [...new Set(ids.map((id) => topicsById[id]))].filter(Boolean);
const getTopicColor = (topic) => data.colors[topic.color];
const getTopicRoute = (topic) => `topic-${topic.id}`;

/** A theme name that is made of topic names reflects the edits of those topics. */
function getThemeName(theme) {
  const names = data.themes.names[theme].split(" / ").flatMap((name) => {
    const id = data.topics.findIndex((topic, i) => topic.name === name && data.themes.ofTopic[i] === theme);
    return id < 0 ? name : topicsById[id]?.name ?? [];
  });
  return [...new Set(names)].join("\u00a0/ ").replace("/ …", "/\u00a0…") || "…";
}

/** Whether topic `id` is neither merged nor dropped, so that its precomputed statistics hold. */
const isUnedited = (id) => topicsById[id]?.isMerged === false;

/** Ranks words by relevance: `weight` 0 favors distinctive words, and 1 frequent ones. */
function getTopWords(topic, weight = data.slider.weight) {
  const rows = new Map();
  for (const id of topic.memberIds) {
    for (const [label, in_topic, in_corpus] of data.topics[id].words) {
      const key = `${in_corpus} ${label}`; // Different masked words can have the same label.
      const combined = Math.min(in_topic + (rows.get(key)?.in_topic ?? 0), in_corpus);
      rows.set(key, { label, in_topic: combined, in_corpus });
    }
  }
  const getRelevance = (row) => Math.log(row.in_topic) - (1 - weight) * Math.log(row.in_corpus);
  return [...rows.values()].sort((a, b) => getRelevance(b) - getRelevance(a)).slice(0, data.slider.words);
}

function createWordList(topic, length) {
  const words = getTopWords(topic).slice(0, length).map(({ label }) => label);
  return createElement("span", { class: "words", dir: "auto" }, words.join(", "));
}

/** The share in the group or period at `index`. A merged topic sums shares, and has no interval. */
function getShare(panel, topic, index) {
  const [, low, high] = topic.isMerged ? [0, null, null] : panel.values[topic.id][index];
  const share = sum(topic.memberIds.map((id) => panel.values[id][index][0]));
  return { share, low, high, documents: panel.sizes[index] };
}

function createTopicName(topic) {
  return [createElement("span", { class: "number" }, topic.id), " ", createUserText(topic.name)];
}

const createTopicLink = (topic) => createLink(getTopicRoute(topic), { class: "topic" }, createTopicName(topic));

/** Creates an item of a topic list. `fraction` is the bar's relative length, or null for no bar. */
function createTopicItem(topic, value, fraction, ...footer) {
  return createElement("li", {}, createLink(
    getTopicRoute(topic),
    { class: "item", "data-topic": topic.id },
    createElement("span", { class: "number" }, topic.id),
    createElement("span", { class: "name" }, createUserText(topic.name)),
    createElement("span", { class: "value" }, value),
    fraction !== null && createBar(fraction, getTopicColor(topic)),
    footer,
  ));
}

const createShareItem = (topic, ...footer) =>
  createTopicItem(topic, formatPercent(topic.share), topic.share / topics[0].share, footer);

applyEdits();
