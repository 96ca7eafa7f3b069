// The structure view: the map, the shares, the tree, and the correlated pairs.

const ZOOM_STEP = 1.6;
const MAX_ZOOM = 60;
const PAN_STEP = 0.2; // as a fraction of the viewport
const MIN_DRAG_DISTANCE = 5; // pixels
const INITIAL_PAIR_COUNT = 12;
const INITIAL_SHARE_COUNT = 30;
const DEFAULT_VIEWPORT = { zoom: 1, center_x: 0.5, center_y: 0.5 };
const viewport = { ...DEFAULT_VIEWPORT }; // persists across navigation

function renderStructureView() {
  const left = createElement("div", { class: "stack" }, createSharesFigure(), createPairsFigure());
  return [createMapFigure(), createColumns(left, createTreeFigure())];
}

/** Adds the edited topics' labels and colors to the model's `layout`, which edits do not change. */
function labelLayoutRows(layout) {
  return layout.map((row) => {
    if (row.topic === null) return row;
    const { name, share } = data.topics[row.topic];
    const topic = topicsById[row.topic];
    const label = topic ? topic.label : `${row.topic} · (dropped) ${name}`;
    return { ...row, label, share, color: (topic ?? createTopic([row.topic], name)).color };
  });
}

function createMapFigure() {
  const updateViewport = (changes) => {
    Object.assign(viewport, changes);
    viewport.zoom = Math.min(Math.max(viewport.zoom, 1), MAX_ZOOM);
    const half = 0.5 / viewport.zoom;
    for (const axis of ["center_x", "center_y"]) {
      viewport[axis] = Math.min(Math.max(viewport[axis], half), 1 - half);
    }
    figure.container.classList.toggle("zoomed", viewport.zoom > 1);
    for (const [name, value] of Object.entries(viewport)) figure.view?.signal(name, value);
    figure.view?.runAsync();
  };
  const zoom = (factor) => updateViewport({ zoom: viewport.zoom * factor });
  const pan = (dx, dy) => updateViewport({
    center_x: viewport.center_x + dx / viewport.zoom,
    center_y: viewport.center_y + dy / viewport.zoom,
  });
  const omittedCount = data.topics.length - data.map.length;
  const figure = {
    kind: "map",
    title: "The map of topics",
    caption: captions.map,
    note: "More names appear as you zoom. Drag the map, or use the arrow keys, to move it." +
      (omittedCount ? ` Not shown: the ${formatCount(omittedCount, "smallest topic")}.` : ""),
    rows: labelLayoutRows(data.map).filter((row) => topicsById[row.topic]),
    signals: viewport,
    height: (width) => Math.min(1.3 * width, 640, 200 + 80 * Math.sqrt(data.map.length)),
    controls: [
      createButton("Zoom in", () => zoom(ZOOM_STEP)),
      createButton("Zoom out", () => zoom(1 / ZOOM_STEP)),
      createButton("Whole map", () => updateViewport(DEFAULT_VIEWPORT)),
    ],
    onClick: (row, event) => wasDragged() || openTopic(row, event),
  };
  const node = createFigure(figure);
  const wasDragged = bindMapControls(figure.container, zoom, pan);
  updateViewport({});
  return node;
}

/** Binds zooming and panning. Returns a function that tests whether the last click ended a drag. */
function bindMapControls(container, zoom, pan) {
  const keyActions = {
    "+": () => zoom(ZOOM_STEP),
    "=": () => zoom(ZOOM_STEP),
    "-": () => zoom(1 / ZOOM_STEP),
    ArrowLeft: () => pan(-PAN_STEP, 0),
    ArrowRight: () => pan(PAN_STEP, 0),
    ArrowUp: () => pan(0, -PAN_STEP),
    ArrowDown: () => pan(0, PAN_STEP),
  };
  let lastEvent = null;
  let dragDistance = 0;
  container.tabIndex = 0;
  container.onkeydown = (event) => {
    if (!keyActions[event.key] || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keyActions[event.key]();
  };
  container.onpointerdown = (event) => {
    lastEvent = event;
    dragDistance = 0;
  };
  container.onpointermove = (event) => {
    if (!event.buttons || event.pointerId !== lastEvent?.pointerId) return;
    const [dx, dy] = [lastEvent.clientX - event.clientX, lastEvent.clientY - event.clientY];
    lastEvent = event;
    dragDistance += Math.hypot(dx, dy);
    pan(dx / container.clientWidth, dy / container.clientHeight);
  };
  // A touchpad pinch arrives as a wheel event with `ctrlKey`. Other wheel events scroll the page.
  container.onwheel = (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    zoom(ZOOM_STEP ** Math.max(-1, Math.min(1, -event.deltaY / 50)));
  };
  return () => dragDistance > MIN_DRAG_DISTANCE;
}

function createSharesFigure() {
  const rows = topics.map(({ id, label, share, color }) => ({ topic: id, label, share, color }));
  const options = { kind: "shares", title: "The topics' shares", caption: captions.shares };
  return createListFigure(rows, INITIAL_SHARE_COUNT, { ...options, onClick: openTopic });
}

function createTreeFigure() {
  if (!data.tree)
    return createCard("The tree of topics", createMutedText("It is too large for this page. topicmix chart draws it."));
  const options = { kind: "tree", title: "The tree of topics", caption: captions.tree };
  return data.tree.length > 1 && createFigure({ ...options, rows: labelLayoutRows(data.tree), onClick: openTopic });
}

function createPairsFigure() {
  const rows = data.pairs
    .filter(({ topic, other }) => isUnedited(topic) && isUnedited(other))
    .map((pair) => ({ ...pair, label: `${topicsById[pair.topic].label} + ${topicsById[pair.other].label}` }));
  const options = { kind: "correlations", title: "Topics that occur together", caption: captions.correlations };
  return rows.length > 0 && createListFigure(rows, INITIAL_PAIR_COUNT, options);
}

function createListFigure(rows, length, options) {
  return createTruncatedList(rows, length, (shown, moreButton) =>
    createFigure({ ...options, rows: shown, footer: moreButton }),
  );
}
