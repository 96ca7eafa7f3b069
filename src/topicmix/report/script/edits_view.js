// The controls that rename, merge and drop a topic, and the view that lists and saves the edits.

const EDIT_FILE_NAME = "topicmix-edits.json";

function createEditToolbar(topic) {
  const panel = createElement("div", { id: "edit-form" });
  const createFormButton = (text, buildForm) => createButton(text, (event) => {
    const close = () => {
      setChildren(panel);
      event.target.focus();
    };
    setChildren(panel, createEditForm(buildForm(topic), close));
    const field = panel.querySelector("input, select, button");
    field.focus();
    field.select?.();
  });
  const tools = [
    createFormButton("Rename", buildRenameForm),
    topics.length > 1 && [createFormButton("Merge", buildMergeForm), createFormButton("Drop", buildDropForm)],
  ];
  return [createElement("div", { class: "controls toolbar" }, tools), panel];
}

/** A sandboxed iframe cannot submit a form element. `onSubmit` returns an error message or "". */
function createEditForm({ fields, submitLabel, onSubmit }, close) {
  const error = createElement("p", { class: "error", role: "alert" });
  const submit = () => (error.textContent = onSubmit());
  const keydown = ({ key, target, isComposing }) => {
    if (key === "Escape") close();
    if (key === "Enter" && target.matches("input") && !isComposing) submit();
  };
  const buttons = [createButton(submitLabel, submit, { class: "main" }), createButton("Cancel", close)];
  return createElement("div", { class: "card controls", keydown }, fields, buttons, error);
}

const createNameInput = (label, value) => createElement("input", { value, dir: "auto", "aria-label": label });

function submitName(ids, field) {
  const name = field.value.replace(/[\p{Cc}\p{Cs}\s\ufffe\uffff]+/gu, " ").trim();
  const error = validateName(ids, name);
  if (error) return error;
  setTopicName(ids, name);
  navigate(getTopicRoute(topicsById[ids[0]]), { replace: true, topicsChanged: true });
  return "";
}

function buildRenameForm(topic) {
  const field = createNameInput("The new name", topic.name);
  return { fields: field, submitLabel: "Save name", onSubmit: () => submitName(topic.memberIds, field) };
}

function buildMergeForm(topic) {
  const similarFirst = getDistinctTopics([...data.topics[topic.id].related, ...topics.map(({ id }) => id)]);
  const others = similarFirst.filter((candidate) => candidate !== topic);
  let [other] = others;
  const select = createSelect(
    "The topic to merge with",
    others.map((candidate) => [candidate, candidate.label]),
    other,
    (selected) => (other = selected),
  );
  const field = createNameInput("The merged topic's name", topic.name);
  return {
    fields: ["With", select, "as", field],
    submitLabel: "Merge topics",
    onSubmit: () => submitName([...topic.memberIds, ...other.memberIds], field),
  };
}

function buildDropForm(topic) {
  const onSubmit = () => {
    const index = topics.indexOf(topic);
    dropTopics(topic.memberIds);
    navigate(getTopicRoute(topics[index] ?? topics.at(-1)), { replace: true, topicsChanged: true });
    return "";
  };
  return {
    fields: "Its documents will get no topic. You can undo this under Edits.",
    submitLabel: "Drop topic",
    onSubmit,
  };
}

function renderEditsView() {
  const formatOriginal = (id) => ["topic ", id, " “", createUserText(data.topics[id].name), "”"];
  const formatName = (name) => ["“", createElement("b", {}, createUserText(name)), "”"];
  const createItem = (ids, ...text) =>
    createElement(
      "li",
      {},
      createElement("span", {}, text),
      createButton("Undo", () => {
        setEdits(omitEdits(ids));
        navigate("edits", { replace: true, topicsChanged: true });
      }),
    );
  const items = [
    ...edits.rename.map(({ topic, name }) =>
      createItem([topic], "Rename ", formatOriginal(topic), " to ", formatName(name)),
    ),
    ...edits.merge.map(({ topics: ids, name }) =>
      createItem(
        ids,
        "Merge ",
        ids.map((id, i) => [i > 0 && " and ", formatOriginal(id)]),
        " into ",
        formatName(name),
      ),
    ),
    ...edits.drop.map((id) => createItem([id], "Drop ", formatOriginal(id))),
  ];
  const storageNote = isStorageAvailable
    ? "This browser keeps your edits, also after a reload. The report's file does not change."
    : "This browser cannot keep your edits here. Save them before you leave the page.";
  if (!items.length) {
    const hint = "Open a topic to rename it, to merge it with another, or to drop it.";
    return createSection("Your edits", storageNote, createCard("There are none yet", createElement("p", {}, hint)));
  }
  const save = () => downloadFile(EDIT_FILE_NAME, serializeEdits(), "application/json");
  return createSection(
    "Your edits",
    storageNote,
    createElement("ol", { class: "card edits" }, items),
    createCard(
      "Apply them to the model",
      createElement(
        "p",
        {},
        "Save them as a small file, and send that to whoever has the results directory. " +
          "This command then writes every table and the report again:",
      ),
      createElement("pre", {}, `topicmix edit DIRECTORY --from ${EDIT_FILE_NAME}`),
      createMutedText(
        "Until then, a merged topic's words are approximate, and a dropped topic's share goes to no other.",
      ),
      createElement("div", { class: "controls" }, createButton("Save the edits", save, { class: "main" })),
    ),
  );
}
