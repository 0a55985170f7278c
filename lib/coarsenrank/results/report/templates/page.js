// Filters the leaderboard's rows, and keeps the filter in the URL's fragment. Without it all rows show.
const INITIAL_ROWS = 25;
const INITIAL_ROWS_ALL_SEGMENTS = 5;
const LETTER_REPLACEMENTS = { ø: "o", ł: "l", đ: "d", ß: "ss", ς: "σ" };
const ALL_SEGMENTS = "all";

const getById = (id) => document.getElementById(id);
const [search, segmentSelect, showMoreButton, otherSegmentsButton, openSegmentButton] =
  ["search", "segment", "show-more", "other-segments", "open-segment"].map(getById);
const segmentCount = Number(getById("leaderboard").dataset.segmentCount);
const formatCount = (number) => number.toLocaleString("en");
// Combining marks are removed only in scripts where they are optional. In others they change the letter.
const normalizeText = (text) =>
  text
    .toLowerCase()
    .replace(/['‘’ʼ′＇`´]/g, "")
    .normalize("NFKD")
    .replace(/([\p{sc=Latin}\p{sc=Greek}\p{sc=Hebrew}\p{sc=Arabic}])\p{M}+/gu, "$1")
    .replace(/\p{Cf}/gu, "")
    .replace(/[øłđßς]/g, (letter) => LETTER_REPLACEMENTS[letter])
    .normalize("NFC");
const splitWords = (text) => normalizeText(text).split(/\s+/).filter(Boolean).sort();
const getNames = (element) => [...element.querySelectorAll("bdi, small")].map((name) => name.textContent);
const boards = [...document.querySelectorAll(".cr-board")].map((table) => {
  const name = table.caption?.querySelector("bdi").textContent;
  const rows = [...table.tBodies[0].rows].map((row) => ({ row, text: normalizeText([...getNames(row), name ?? ""].join("\n")) }));
  return { table, name, rows };
});
const allRows = boards.flatMap(({ rows }) => rows.map(({ row }) => row));
// One of `boards`, ALL_SEGMENTS, or an object with only the `name` of a segment that the page lacks.
let selection;

function setText(element, text) {
  element.hidden = !text;
  element.textContent = text || "";
}

function updateRows(isExpanded = false) {
  const words = splitWords(search.value);
  const limit = isExpanded ? Infinity : selection === ALL_SEGMENTS ? INITIAL_ROWS_ALL_SEGMENTS : INITIAL_ROWS;
  const counts = { selected: 0, shown: 0, other: 0 };
  for (const board of boards) {
    let matchCount = 0;
    for (const { row, text } of board.rows) {
      row.hidden = !words.every((word) => text.includes(word)) || ++matchCount > limit;
    }
    const isSelected = selection === ALL_SEGMENTS || selection === board;
    board.table.hidden = !isSelected || matchCount === 0;
    counts[isSelected ? "selected" : "other"] += matchCount;
    if (isSelected) counts.shown += Math.min(matchCount, limit);
  }
  if (segmentSelect) segmentSelect.value = selection === ALL_SEGMENTS ? ALL_SEGMENTS : boards.indexOf(selection);
  updateMessages(words, counts);
}

function updateMessages(words, counts) {
  const query = words.length ? search.value.trim() : "";
  const isAbsent = selection !== ALL_SEGMENTS && !boards.includes(selection);
  const namedBoard = query && boards.find(({ name }) => splitWords(name ?? "").join() === words.join());
  const scope = counts.other ? `in “${selection.name}”` : "on this page";
  setText(getById("no-matches"), !isAbsent && !counts.selected && `Nothing ${scope} matches “${query}”.`);
  // A search may be for an item, so it names an absent segment only if the page omits some.
  const isAbsentQuery = query && !namedBoard && boards.length < segmentCount;
  setText(getById("absent-segment"), (isAbsent || isAbsentQuery) && describeAbsentSegment(isAbsent ? selection.name : query));
  setText(openSegmentButton, namedBoard && namedBoard !== selection && `Open “${namedBoard.name}”`);
  openSegmentButton.onclick = () => {
    navigateTo(namedBoard, "");
    search.focus();
  };
  setText(showMoreButton, counts.shown < counts.selected && `Show ${formatCount(counts.selected - counts.shown)} more`);
  const otherSegmentsLabel = query ? `Show ${formatCount(counts.other)} in other segments` : isAbsent && "Show this page's segments";
  setText(otherSegmentsButton, counts.other && otherSegmentsLabel);
  setText(
    getById("print-note"),
    counts.shown < allRows.length &&
      `Printed: the ${formatCount(counts.shown)} of this page's ${formatCount(allRows.length)} rows that were on screen${query && `, matching “${query}”`}.`,
  );
}

function describeAbsentSegment(name) {
  if (boards.length === segmentCount) return `The ranking has no segment “${name}”.`;
  return `“${name}” is not among the segments on this page, which holds ${formatCount(boards.length)} of ${formatCount(segmentCount)}.`;
}

// Segments are linked by name, so that a link also works in the next day's report.
function applyFragment(fragment) {
  const parameters = new URLSearchParams(fragment.slice(1));
  const name = parameters.get("segment");
  if (name === null) selection = parameters.has(ALL_SEGMENTS) ? ALL_SEGMENTS : boards[0];
  else selection = boards.find((board) => board.name === name) ?? { name };
  search.value = parameters.get("search") ?? "";
  updateRows();
}

function writeFragment(historyMethod) {
  const parameters = new URLSearchParams();
  if (selection === ALL_SEGMENTS) parameters.set(ALL_SEGMENTS, 1);
  else if (selection.name !== undefined) parameters.set("segment", selection.name);
  if (search.value) parameters.set("search", search.value);
  try {
    history[historyMethod](null, "", `#${parameters}`);
  } catch (error) {
    // A notebook's sandboxed frame has no history. The page works there without links.
    if (error.name !== "SecurityError") throw error;
  }
}

function navigateTo(newSelection, query = search.value) {
  [selection, search.value] = [newSelection, query];
  updateRows();
  writeFragment("pushState");
}

// The button hides itself, so the focus moves to the first row that it reveals.
function addRevealHandler(button, revealRows) {
  button.addEventListener("click", () => {
    const hiddenRows = allRows.filter((row) => !row.offsetParent);
    revealRows();
    hiddenRows.find((row) => row.offsetParent).querySelector(".toggle").focus();
  });
}

allRows.forEach(addToggle);
getById("controls").hidden = getById("row-hint").hidden = false;
segmentSelect?.addEventListener("input", () => navigateTo(boards[segmentSelect.value] ?? ALL_SEGMENTS));
search.addEventListener("input", () => {
  updateRows();
  writeFragment("replaceState");
});
addRevealHandler(showMoreButton, () => updateRows(true));
addRevealHandler(otherSegmentsButton, () => {
  navigateTo(ALL_SEGMENTS);
  // Without a search, expanding would show every row of the page.
  if (search.value) updateRows(true);
});
for (const link of document.querySelectorAll("#movers a")) {
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    applyFragment(link.hash);
    writeFragment("pushState");
    (segmentSelect ?? search).focus({ preventScroll: true });
    getById("leaderboard").scrollIntoView();
  });
}
addEventListener("popstate", () => applyFragment(location.hash));
// After back navigation, a browser may restore the controls' values without an input event.
addEventListener("pageshow", (event) => event.persisted || setTimeout(() => applyFragment(location.hash)));
applyFragment(location.hash);
