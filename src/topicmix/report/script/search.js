// Search: matching vocabulary words in a query or an excerpt, and ranking topics by them.

const MARK_PATTERN = /[\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u064b-\u065f\u0670\u0640\p{Cf}]/gu;
const UNSPACED_SCRIPT_PATTERN =
  /[\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{sc=Hang}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]/u;
const MAX_SPELLING_LENGTH = 80;
const MAX_SUFFIX_LENGTH = 5; // letters that may follow a stem
const SHARE_SMOOTHING = 0.02; // added to each share, so that a missing term has a finite logarithm
const MAX_SUGGESTIONS = 6;
const foldedLetters = new Map();
let lexicon = null;

/** Removes the case and accents of `letter`. Punctuation becomes a space. */
function foldLetter(letter) {
  if (!foldedLetters.has(letter)) {
    const folded = [...letter.normalize("NFKC").toLowerCase()]
      .map((character) => data.index.letters[character] ?? character)
      .join("")
      .normalize("NFKD")
      .replace(MARK_PATTERN, "")
      .replaceAll("ı", "i");
    foldedLetters.set(letter, folded.replace(/[^\p{L}\p{M}\p{N}+#]/gu, " "));
  }
  return foldedLetters.get(letter);
}

const foldText = (text) =>
  /^[a-z]*$/.test(text) ? text : [...text].map(foldLetter).join("").replace(/ +/g, " ").trim();

/** Returns lookup tables for `data.index`, which are built on first use. */
function getLexicon() {
  if (lexicon) return lexicon;
  const { words, keys, spellings, topicCounts } = data.index;
  lexicon = { foldedWords: words.map(foldText), folded: new Map(), exact: new Map(), topicOffsets: [0] };
  const addSpelling = (spelling, word, folded = foldText(spelling)) => {
    if (folded !== spelling && !lexicon.exact.has(spelling)) lexicon.exact.set(spelling, word);
    // If "cote" and "côté" are both words, each maps to itself.
    const isTaken = lexicon.folded.has(folded) && words[word] !== folded;
    if (folded && !isTaken) lexicon.folded.set(folded, word);
  };
  words.forEach((spelling, word) => addSpelling(spelling, word, lexicon.foldedWords[word]));
  spellings.forEach(([spelling, word]) => addSpelling(spelling, word));
  keys?.forEach((key, word) => addSpelling(key, word));
  topicCounts.forEach((count, word) => lexicon.topicOffsets.push(lexicon.topicOffsets[word] + count));
  return lexicon;
}

/** Returns [topic id, fraction of the word's tokens] for the main topics of `word`. */
function getWordTopics(word) {
  const offset = getLexicon().topicOffsets[word];
  const { topicIds, thousandths, topicCounts } = data.index;
  return range(topicCounts[word]).map((i) => [topicIds[offset + i], thousandths[offset + i] / 1000]);
}

/** Splits `text` into tokens {start, end, word}. `word` is undefined outside the vocabulary. */
function tokenize(text) {
  const { folded, exact } = getLexicon();
  let foldedText = "";
  const offsets = []; // the offset in `text` of each character of `foldedText`
  let offset = 0;
  for (const letter of text) {
    const foldedLetter = foldLetter(letter);
    if (foldedLetter !== " " || foldedText.at(-1) !== " ") {
      foldedText += foldedLetter;
      while (offsets.length < foldedText.length) offsets.push(offset);
    }
    offset += letter.length;
  }
  offsets.push(text.length);
  const isUnspaced = (index) => foldedText[index] > "\u0dff" && UNSPACED_SCRIPT_PATTERN.test(foldedText[index]);
  const isBoundary = (index) =>
    index === foldedText.length || foldedText[index] === " " || isUnspaced(index) || isUnspaced(index - 1);

  const tokens = [];
  for (let start = 0; start < foldedText.length; ) {
    if (foldedText[start] === " ") {
      start += 1;
      continue;
    }
    const ends = [];
    for (let end = start + 1; end <= foldedText.length; end += 1) {
      if (ends.length && end > start + MAX_SPELLING_LENGTH) break;
      if (isBoundary(end) && foldedText[end - 1] !== " " && offsets[end] > offsets[end - 1]) ends.push(end);
    }
    const end = [...ends].reverse().find((candidate) => folded.has(foldedText.slice(start, candidate)))
      ?? ends[0] ?? foldedText.length;
    const spelling = text.slice(offsets[start], offsets[end]).normalize("NFKC").toLowerCase();
    const word = exact.get(spelling) ?? folded.get(foldedText.slice(start, end));
    tokens.push({ start: offsets[start], end: offsets[end], word });
    start = end;
  }
  return tokens;
}

/** Finds the longest indexed prefix of `folded`, since an unseen form may have a known stem. */
function findWordByStem(folded) {
  if (!data.index.keys) return undefined;
  const minLength = Math.max(folded.length - MAX_SUFFIX_LENGTH, 3);
  for (let length = folded.length - 1; length >= minLength; length -= 1) {
    const word = lexicon.folded.get(folded.slice(0, length));
    if (word !== undefined) return word;
  }
  return undefined;
}

function filterWords(predicate, maxCount) {
  const matches = [];
  for (let word = 0; word < lexicon.foldedWords.length && matches.length < maxCount; word += 1) {
    if (predicate(lexicon.foldedWords[word])) matches.push(word);
  }
  return matches;
}

/** Returns terms {word, text, words}. `words` has the word and the phrases that contain it. */
function parseQuery(query) {
  const tokens = tokenize(query);
  const { words, keys } = data.index;
  const terms = [];
  tokens.forEach(({ start, end, word }, i) => {
    const spelling = query.slice(start, end);
    const folded = foldText(spelling);
    const findContaining = (term) => filterWords((candidate) => ` ${candidate} `.includes(` ${term} `), Infinity);
    if (word === undefined && !findContaining(folded).length) {
      const isIncomplete = i === tokens.length - 1 && (folded.length > 2 || i === 0);
      const isJoined = i > 0 && tokens[i - 1].end === start;
      const completions = isIncomplete && !isJoined && filterWords((candidate) => candidate.startsWith(folded), 1);
      word = (completions ? completions[0] : undefined) ?? findWordByStem(folded);
    }
    const previousWord = terms.at(-1)?.word;
    if (keys && previousWord !== undefined && word !== undefined) {
      const phrase = lexicon.folded.get(foldText(`${keys[previousWord]} ${keys[word]}`));
      if (phrase !== undefined) [word] = [phrase, terms.pop()];
    }
    const wordIds = word === undefined ? findContaining(folded) : [word, ...findContaining(lexicon.foldedWords[word])];
    terms.push({ word, text: words[word] ?? spelling, words: [...new Set(wordIds)] });
  });
  return terms;
}

/** Maps each topic in the index entries of `words` to its share of their tokens. */
function computeTermShares({ words }) {
  const total = sum(words.map((word) => data.index.frequencies[word]));
  const shares = new Map();
  for (const word of words) {
    for (const [id, fraction] of getWordTopics(word)) {
      const topic = topicsById[id];
      const share = (fraction * data.index.frequencies[word]) / total;
      if (topic) shares.set(topic, (shares.get(topic) ?? 0) + share);
    }
  }
  return shares;
}

/** Each of `results`, best first, is {topic, shares, score}, with a share or undefined per term. */
function searchTopics(query) {
  const folded = foldText(query);
  const [, prefix, id] = /^(topic|#)?\s*(\d+)$/.exec(folded) ?? [];
  const queryTerms = prefix ? [] : parseQuery(query); // A bare number may also be a word.
  const terms = queryTerms.filter(({ words }) => words.length);
  const sharesByTerm = terms.map(computeTermShares);
  const results = topics.map((topic) => {
    const shares = sharesByTerm.map((termShares) => termShares.get(topic));
    const hasTerm = shares.some((share) => share !== undefined);
    const matchesName = folded !== "" && foldText(topic.name).includes(folded);
    // The geometric mean favors topics that match every term.
    const logs = shares.map((share) => Math.log(SHARE_SMOOTHING + (share ?? 0)));
    const score = hasTerm ? 1 + Math.exp(sum(logs) / logs.length) : Number(matchesName);
    return { topic, shares, score: topic.memberIds.includes(Number(id)) ? Infinity : score };
  });
  const isSuggestion = (word) => word.includes(folded) && word !== folded;
  return {
    terms,
    unknown: queryTerms.filter(({ words }) => !words.length).map(({ text }) => text),
    results: results.filter(({ score }) => score).sort((a, b) => b.score - a.score || 0),
    suggestions: filterWords(isSuggestion, folded && !id ? MAX_SUGGESTIONS : 0).map((word) => data.index.words[word]),
  };
}
