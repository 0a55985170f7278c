// Opens a leaderboard row to its panel. row_details.py describes the data.
let rowDetails;

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function buildList(heading, codes, className) {
  const list = createElement("dl", { className });
  for (let index = 0; index < codes.length; index += 2) {
    const [label, value] = [codes[index], codes[index + 1]].map((code) => rowDetails.strings[code]);
    list.append(createElement("div", {}, createElement("dt", {}, label), createElement("dd", {}, value)));
  }
  return createElement("div", {}, createElement("h3", {}, heading), list);
}

function buildDetailsRow(rowIndex, columnCount) {
  rowDetails ??= JSON.parse(document.getElementById("row-details").textContent);
  const [statistics, contributions] = rowDetails.rows[rowIndex];
  const heading = contributions.length ? "The score comes from" : "It never won, so this model gives it no score";
  const explanation = buildList(heading, contributions, "contributions");
  const values = [...explanation.querySelectorAll("dd")];
  const largest = Math.abs(values[0]?.textContent) || 1;
  for (const value of values) {
    value.style.setProperty("--share", value.textContent / largest);
    value.classList.toggle("negative", value.textContent < 0);
  }
  const panel = createElement("div", { className: "panel" }, explanation, buildList("Its record", statistics, "record"));
  return createElement("tr", { className: "row-details" }, createElement("td", { colSpan: columnCount }, panel));
}

function addToggle(row, rowIndex) {
  const toggle = createElement("button", { className: "toggle" });
  toggle.setAttribute("aria-label", `Details of ${row.querySelector("bdi").textContent}`);
  toggle.setAttribute("aria-expanded", false);
  row.querySelector(".cr-name").prepend(toggle);
  row.addEventListener("click", (event) => {
    // A drag that selects an item's name also ends in a click.
    if (event.target !== toggle && !getSelection().isCollapsed && row.contains(getSelection().anchorNode)) return;
    const isOpen = toggle.getAttribute("aria-expanded") === "true";
    if (isOpen) row.nextElementSibling.remove();
    else row.after(buildDetailsRow(rowIndex, row.cells.length));
    toggle.setAttribute("aria-expanded", !isOpen);
  });
}
