// The user's edits, stored in localStorage in the format of the edit file.

const STORAGE_KEY = `topicmix:${data.storageKey}`;
const createEmptyEdits = () => ({ rename: [], merge: [], drop: [] });
let isStorageAvailable = true;
let edits = loadEdits();

function loadEdits() {
  let stored;
  try {
    stored = localStorage.getItem(STORAGE_KEY);
  } catch {
    isStorageAvailable = false; // for example in a sandboxed iframe
  }
  try {
    const { rename, merge, drop } = JSON.parse(stored);
    const ids = [...rename.map(({ topic }) => topic), ...merge.flatMap((item) => item.topics), ...drop];
    if (ids.every((id) => data.topics[id])) return { rename, merge, drop };
  } catch {
    // The stored value is missing or invalid.
  }
  return createEmptyEdits();
}

function setEdits(newEdits) {
  edits = newEdits;
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(edits));
  } catch {
    isStorageAvailable = false;
  }
  applyEdits();
}

const countEdits = () => edits.rename.length + edits.merge.length + edits.drop.length;

/** Returns the edits that involve none of `ids`. It ensures that a topic has at most one edit. */
function omitEdits(ids) {
  const isOther = (id) => !ids.includes(id);
  return {
    rename: edits.rename.filter(({ topic }) => isOther(topic)),
    merge: edits.merge.filter((item) => item.topics.every(isOther)),
    drop: edits.drop.filter(isOther),
  };
}

/** Merges `ids` into one topic called `name`, or renames a single topic. */
function setTopicName(ids, name) {
  const newEdits = omitEdits(ids);
  if (ids.length > 1) newEdits.merge.push({ topics: [...ids].sort((a, b) => a - b), name });
  else if (name !== data.topics[ids[0]].name) newEdits.rename.push({ topic: ids[0], name });
  setEdits(newEdits);
}

function dropTopics(ids) {
  const newEdits = omitEdits(ids);
  newEdits.drop.push(...ids);
  setEdits(newEdits);
}

/** Returns an error message or "". Original names stay reserved, so any edit can be undone alone. */
function validateName(ids, name) {
  if (!name || [...name].length > data.maxNameLength) {
    return `A name has 1 to ${data.maxNameLength} characters.`;
  }
  const ownerId = data.topics.findIndex(
    (topic, id) => !ids.includes(id) && [topic.name, topicsById[id]?.name].includes(name),
  );
  return ownerId < 0 ? "" : `Topic ${ownerId} has that name.`;
}

function serializeEdits() {
  return JSON.stringify({ topicmix_edits: data.editsFormat, model: data.digest, ...edits }, null, 1);
}
