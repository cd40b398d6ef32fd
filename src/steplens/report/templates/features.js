function contextView({ source, tokens, activations }, strongest) {
  const peak = Math.max(...activations);
  const spans = tokens.map((token, index) => {
    const value = activations[index];
    const className = value > 0 && value === peak ? "peak" : "";
    const span = make("span", { className, title: `activation ${value}` }, revealed(token.replaceAll("\n", "↵")));
    if (value > 0) span.style.background = `rgba(230, 159, 0, ${0.12 + (0.78 * value) / strongest})`;
    return span;
  });
  return box("context", box("muted", `${source} · peak ${peak}`), box("text", spans));
}

// "3/206", "layer 3" and "feature 206" name a place. Other words are tokens, a PRM or a category.
function featureQuery(query) {
  const place = {};
  const rest = query
    .replace(/(?<!\S)(\d+) ?\/ ?(\d+)(?!\S)/, (_, layer, feature) => (Object.assign(place, { layer, feature }), " "))
    .replace(/(?<!\S)(layer|feature) *(\d+),?(?!\S)/gi, (_, key, number) => ((place[key.toLowerCase()] = number), " "));
  return { place, words: searchWords(rest) };
}

const holds = (token, word) => token.toLowerCase().includes(word);

function featureMatches(query) {
  const { place, words } = featureQuery(query);
  return ({ item }) =>
    Object.entries(place).every(([key, number]) => item[key] === Number(number)) &&
    words.every(
      (word) =>
        item.top_tokens.some((token) => holds(token, word)) ||
        [item.prm, item.category].some((name) => name?.toLowerCase() === word),
    );
}

// The tokens that were searched for come first, since a narrow screen shows only a few.
function featureCell(cell, query) {
  if (!Array.isArray(cell)) return cell;
  const { words } = featureQuery(query);
  const isMatch = (token) => words.some((word) => holds(token, word));
  const tokens = [...cell.filter(isMatch), ...cell.filter((token) => !isMatch(token))];
  return tokens.flatMap((token) => [isMatch(token) ? make("mark", {}, token) : token, " "]);
}

function featureBrowser(root) {
  const columns = ["prm", "layer", "feature", "top_tokens", "score", "q", "cohens_d", "validated", "category"];
  const numeric = columns.map((name) => data.features.some((each) => typeof each[name] === "number"));
  const detail = box("detail");
  const identify = (item) => `${item.prm}/${item.layer}/${item.feature}`;
  const rows = data.features.map((item) => ({
    item,
    cells: columns.map((name) => (name === "top_tokens" ? item[name] : String(item[name] ?? ""))),
    isRemembered: () => identify(item) === remembered("feature"),
  }));
  const open = (item, byReader) => {
    if (!item) return detail.replaceChildren("No feature to show.");
    if (byReader) remember({ feature: identify(item) });
    const strongest = Math.max(...item.contexts.flatMap((context) => context.activations));
    detail.replaceChildren(
      make("h3", {}, `${item.prm}, layer ${item.layer}, feature ${item.feature}`),
      ...item.contexts.map((context) => contextView(context, strongest)),
    );
  };
  const options = { matches: featureMatches, render: featureCell, searchKey: "features" };
  root.replaceChildren(grid({ columns, numeric, keys: 3, meanings: data.tables.features.meanings, rows, open, ...options }), detail);
}
