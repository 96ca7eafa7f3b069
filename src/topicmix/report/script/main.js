// Routing and initialization.

const VIEWS = new Map([
  ["overview", ["Overview", renderOverview]],
  ["topics", ["Topics", null]],
  ["map", ["Map", renderStructureView]],
  ...(canCompare ? [["compare", ["Compare", renderCompareView]]] : []),
  ["edits", ["Edits", renderEditsView]],
]);
let route = null; // such as "map" or "topic-19"
let lastTopicId = null;

/** Shows the route `target`, and records it in the browser's history. */
function navigate(target, { replace = false, ...options } = {}) {
  const method = replace || target === route ? "replaceState" : "pushState";
  // A `srcdoc` iframe cannot change its URL, and a sandboxed one may have no history.
  for (const url of [`#${target}`, undefined]) {
    try {
      history[method]({ route: target }, "", url);
      break;
    } catch {
      continue;
    }
  }
  showRoute(target, options);
}

/** Renders the route `target`. `topicsChanged` also renders the topic list again. */
function showRoute(target, { keepFocus = false, topicsChanged = false } = {}) {
  const [name, ...parameters] = target.split("-");
  const topic = name === "topic" ? topicsById[Number(parameters[0])] : null;
  const viewName = name === "topic" ? "topics" : VIEWS.has(name) ? name : "overview";
  route = topic ? getTopicRoute(topic) : viewName;
  getById("tooltip").hidden = true;
  if (viewName === "compare") selectComparedGroup(...parameters.map(Number));
  if (viewName === "topics") showTopics(topic, topicsChanged);
  else setChildren(getById("view"), VIEWS.get(viewName)[1]());
  renderTabs(viewName);
  const drawn = drawFigures();
  if (keepFocus) return;
  (topic ? getById("name") : getById("view")).focus({ preventScroll: true });
  scrollTo(0, Math.min(scrollY, document.querySelector("header").offsetHeight));
  if (viewName === "compare" && parameters.length) drawn.then(() => getById("groups")?.scrollIntoView());
}

/** A wide screen shows a default topic beside the list if `topic` is not set. */
function showTopics(topic, topicsChanged) {
  if (topicsChanged || !topicBrowser.isConnected) renderList();
  if (!topicBrowser.isConnected) setChildren(getById("view"), topicBrowser);
  const shown = topic ?? topicsById[lastTopicId] ?? topics[0];
  lastTopicId = shown.id;
  topicBrowser.classList.toggle("has-topic", Boolean(topic));
  setChildren(topicPane, renderTopic(shown));
  markCurrentItem();
}

function renderTabs(current) {
  for (const tab of getById("views").children) {
    if (tab.hash === `#${current}`) tab.setAttribute("aria-current", "page");
    else tab.removeAttribute("aria-current");
  }
  setChildren(getById("views").lastChild, "Edits", countEdits() > 0 && createElement("b", {}, countEdits()));
}

function showCurrentUrl() {
  showRoute(history.state?.route ?? location.hash.slice(1), { keepFocus: route === null });
}

/** Handles fragment links, which a `srcdoc` iframe would resolve against the outer page. */
function handleLinkClick(event) {
  const anchor = event.target.closest("a[href^='#']");
  if (!event.target.closest(".chart")) getById("tooltip").hidden = true;
  if (!anchor || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  navigate(anchor.getAttribute("href").slice(1));
}

function handleSearchInput() {
  if (listPane.offsetWidth) renderList();
  else navigate("topics", { keepFocus: true, topicsChanged: true });
  markCurrentItem();
}

function handleSearchKey(event) {
  const first = listPane.isConnected && listPane.querySelector("a");
  if (!first || event.isComposing || !["Enter", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  first.focus();
  if (event.key === "Enter") first.click();
}

function toggleColorScheme() {
  const { dataset } = document.documentElement;
  const wasDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = wasDark ? "light" : "dark";
}

function initializePage() {
  setChildren(getById("views"), [...VIEWS].map(([name, [text]]) => createLink(name, {}, text)));
  getById("search").oninput = handleSearchInput;
  getById("search").onkeydown = handleSearchKey;
  getById("color-scheme").onclick = toggleColorScheme;
  getById("print").onclick = printReport;
  addEventListener("keydown", (event) => {
    if (event.key !== "p" || !(event.ctrlKey || event.metaKey) || event.altKey) return;
    event.preventDefault();
    printReport();
  });
  addEventListener("click", handleLinkClick);
  addEventListener("popstate", showCurrentUrl);
  addEventListener("beforeprint", preparePrintView);
  addEventListener("scroll", () => (getById("tooltip").hidden = true));
  addEventListener("storage", ({ key }) => { // The report was edited in another tab.
    if (key !== STORAGE_KEY) return;
    edits = loadEdits();
    applyEdits();
    showRoute(route, { keepFocus: true, topicsChanged: true });
  });
  new ResizeObserver(() => drawFigures()).observe(getById("view"));
  showCurrentUrl();
  getById("navbar").hidden = false;
  document.body.classList.add("initialized"); // hides the fallback list
}

initializePage();
