// A table that can be searched and sorted. Each row is {cells, item to open}.
// The first `keys` columns say which row it is, and share one cell that stays in sight.
// `rank(query)` says how well a row matches: the best come first, and those at 0 are hidden.
function grid({ columns, numeric, keys, meanings, rows, rank, render = (cell) => cell, open, searchKey, dependents }) {
  const body = make("tbody");
  const count = make("span", { className: "muted" });
  const search = make("input", { type: "search", placeholder: "Search", ariaLabel: "Search", autocomplete: "off" });
  search.value = remembered(searchKey) ?? "";
  search.oninput = () => {
    remember({ [searchKey]: search.value, ...dependents }, { replace: true });
    refresh();
  };
  // The name of the column, after a minus if it is sorted downwards.
  const sortKey = `${searchKey}-by`;
  let order = remembered(sortKey) ?? "";
  const align = (index) => (numeric[index] ? "number" : "");
  const buttons = columns.map((name, index) => {
    const button = make("button", { onclick: () => sort(index) }, name);
    if (meanings[name]) button.dataset.meaning = button.title = `${name}: ${meanings[name]}`;
    return button;
  });
  const heads = buttons.slice(keys).map((button, at) => make("th", { className: align(keys + at) }, button));
  const corner = keys > 0 && make("th", { className: "key" }, buttons.slice(0, keys));
  const lines = rows.map((row) => ({ ...row }));
  const frame = box("grid scroll", make("table", {}, make("thead", {}, make("tr", {}, corner, heads)), body));
  let found = [];

  // Rows are built as they are scrolled to, since a thousand wide ones take seconds.
  function extend() {
    const shown = body.children.length;
    body.append(...found.slice(shown, shown + 100).map(rowView));
  }

  function rowView(line) {
    const names = line.cells.slice(0, keys).map((cell) => make("span", {}, cell));
    const cells = line.cells.slice(keys).map((cell, at) => make("td", { className: align(keys + at) }, render(cell, search.value)));
    const element = make("tr", {}, keys > 0 && make("th", { className: "key", scope: "row" }, names), cells);
    if (open) {
      element.tabIndex = 0;
      element.onclick = () => choose(line, element, true);
      element.addEventListener("keydown", (event) => {
        if (event.key === "Enter") choose(line, element, true);
      });
    }
    return element;
  }

  function choose(line, element, byReader) {
    for (const each of body.children) each.classList.toggle("chosen", each === element);
    open(line?.item, search.value, byReader);
  }

  function sort(index) {
    order = order === `-${columns[index]}` ? columns[index] : `-${columns[index]}`;
    remember({ [sortKey]: order }, { replace: true });
    refresh();
  }

  function arrange(index, sign) {
    buttons.forEach((button) => delete button.dataset.sort);
    for (const head of frame.querySelectorAll("[aria-sort]")) head.removeAttribute("aria-sort");
    buttons[index].parentElement.ariaSort = buttons[index].dataset.sort = sign > 0 ? "ascending" : "descending";
    found.sort(({ cells: { [index]: a } }, { cells: { [index]: b } }) => {
      if (a === "" || b === "") return (a === "") - (b === "");
      return sign * (numeric[index] ? a - b : String(a).localeCompare(b));
    });
  }

  function refresh() {
    const ranked = rank(search.value);
    found = lines.filter((line) => (line.rank = ranked(line))).sort((a, b) => b.rank - a.rank);
    const column = columns.indexOf(order.replace(/^-/, ""));
    if (column >= 0) arrange(column, order[0] === "-" ? -1 : 1);
    body.replaceChildren();
    extend();
    frame.scrollTop = 0;
    count.textContent = `${found.length} of ${lines.length}`;
    const at = Math.max(0, found.findIndex((line) => line.isRemembered?.()));
    if (open) choose(found[at], body.children[at], false);
  }

  frame.onscroll = () => {
    if (frame.scrollTop + 3 * frame.clientHeight > frame.scrollHeight) extend();
  };
  refresh();
  return box("", box("controls", search, count), frame);
}

// Only plain spaces divide a search: an invisible one may be what is looked for.
function searchWords(query) {
  const code = (character) => `u+${character.codePointAt(0).toString(16).padStart(4, "0")}`;
  const spelt = query.replace(/(?! )[\p{Zs}\p{Cf}]/gu, code).replace(/\\u([0-9a-f]{4})/gi, "u+$1");
  return spelt.toLowerCase().split(" ").filter(Boolean);
}

async function download(name) {
  const bytes = Uint8Array.from(atob(data.downloads[name]), (character) => character.charCodeAt(0));
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const file = new Blob([await new Response(text).arrayBuffer()], { type: "text/csv" });
  make("a", { href: URL.createObjectURL(file), download: `${name}.csv` }).click();
}

function downloadView(name) {
  if (name in data.downloads) return make("button", { className: "download", onclick: () => download(name) }, `Download ${name}.csv`);
  const link = make("a", { className: "download", href: `tables/${name}.csv`, download: "" }, `${name}.csv`);
  return make("span", { className: "muted" }, link, " is too large for this page, and needs the results folder around it.");
}

function tableView({ name, columns, numeric, rows, keys, meanings }) {
  const varies = columns.map((_, index) => rows.some((cells) => cells[index] !== rows[0][index]));
  const isKey = (index) => keys.includes(columns[index]) && varies[index];
  const order = [...columns.keys()].sort((a, b) => isKey(b) - isKey(a));
  const arranged = (values) => order.map((index) => values[index]);
  const rank = (query) => {
    const words = searchWords(query);
    return (line) => words.every((word) => (line.text ??= line.cells.join(" ").toLowerCase()).includes(word));
  };
  const view = grid({
    columns: arranged(columns),
    numeric: arranged(numeric),
    keys: order.filter(isKey).length,
    rows: rows.map((cells) => ({ cells: arranged(cells) })),
    meanings,
    rank,
    searchKey: `in-${name}`,
  });
  view.querySelector(".controls").append(downloadView(name));
  return view;
}
