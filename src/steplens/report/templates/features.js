// "3/206", "layer 3" and "feature 206" name a place. What stands in quotes is one text, and the words
// around it are those of a verdict. Other words are texts, a PRM or a category.
function featureQuery(query) {
  const place = {};
  const rest = unspelt(query)
    .replace(/(?<!\S)L?(\d+) ?\/ ?(\d+)(?!\S)/i, (_, layer, feature) => (Object.assign(place, { layer, feature }), " "))
    .replace(/(?<!\S)(layer|feature) *(\d+),?(?!\S)/gi, (_, key, number) => ((place[key.toLowerCase()] = number), " "));
  const quoted = [...rest.matchAll(/(?<!\S)[“"'‘`](.+?)[”"'’`](?!\w)/gs)].map((match) => match[1]);
  const words = quoted.length ? quoted : rest.split(" ");
  return { place, words: words.map(squeezed).filter(Boolean) };
}

// Undoes how the report spells what cannot be seen.
const unspelt = (text) =>
  text
    .replace(/<(U\+\w+)[^>]*>/gi, "$1")
    .replaceAll("<line break>", "\n")
    .replaceAll("<tab>", "\t")
    .replace(/(?:U\+|\\u)([0-9a-f]{4,5})/gi, (_, code) => String.fromCodePoint(parseInt(code, 16)))
    .replace(/↵|\\n(?![a-z])/g, "\n");

// A cue and a tokenizer may differ in where they put plain spaces.
const squeezed = (text) => text.replaceAll(" ", "").toLowerCase();

// The tokens of a context that spell one of the words, and on which the feature fires.
function firingOn(words, { tokens, activations }) {
  const pieces = tokens.map(squeezed);
  const text = pieces.join("");
  const owners = pieces.flatMap((piece, index) => Array(piece.length).fill(index));
  const found = [];
  for (const word of words) {
    for (let at = text.indexOf(word); at >= 0; at = text.indexOf(word, at + 1)) {
      const [first, last] = [owners[at], owners[at + word.length - 1]];
      // Within a token any part counts; across tokens, only whole ones.
      const isWhole = owners[at - 1] !== first && owners[at + word.length] !== last;
      if (first === last || isWhole) found.push(...owners.slice(at, at + word.length));
    }
  }
  return new Set(found.filter((index) => activations[index] > 0));
}

const activationOn = (words, context) => Math.max(0, ...[...firingOn(words, context)].map((at) => context.activations[at]));
const textsFor = (item, words) => words.filter((word) => ![item.prm, item.category].some((name) => name?.toLowerCase() === word));
const isNamed = (token, words) => words.some((word) => squeezed(unspelt(token.slice(1, -1))).includes(word));

// Features rank by their activation on the text. Last come those that have it only among their top tokens.
function featureRank(query) {
  const { place, words } = featureQuery(query);
  return ({ item }) => {
    if (!Object.entries(place).every(([key, number]) => item[key] === Number(number))) return 0;
    const strengths = textsFor(item, words).map((word) => {
      const least = item.top_tokens.some((token) => isNamed(token, [word])) ? Number.MIN_VALUE : 0;
      return Math.max(least, ...item.contexts.map((context) => activationOn([word], context)));
    });
    return strengths.length ? Math.min(...strengths) : 1;
  };
}

// The tokens that were searched for come first, since a narrow screen shows only a few.
function featureCell(cell, query) {
  if (!Array.isArray(cell)) return cell;
  const { words } = featureQuery(query);
  const tokens = cell.toSorted((a, b) => isNamed(b, words) - isNamed(a, words));
  return tokens.flatMap((token) => [isNamed(token, words) ? make("mark", {}, token) : token, " "]);
}

// The outline marks what was searched for, or else the peak.
function contextView(context, strongest, words) {
  const { source, tokens, activations } = context;
  const [peak, found] = [Math.max(...activations), firingOn(words, context)];
  const spans = tokens.map((token, index) => {
    const value = activations[index];
    const className = (found.size ? found.has(index) : value > 0 && value === peak) ? "peak" : "";
    const span = make("span", { className, title: `activation ${value}` }, revealed(token.replaceAll("\n", "↵")));
    if (value > 0) span.style.background = `rgba(230, 159, 0, ${0.12 + (0.78 * value) / strongest})`;
    return span;
  });
  const onText = found.size ? ` · ${activationOn(words, context)} on what you searched for` : "";
  return box("context", box("muted", `${source} · peak ${peak}${onText}`), box("text", spans));
}

function featureView(item, query) {
  const words = textsFor(item, featureQuery(query).words);
  const strongest = Math.max(...item.contexts.flatMap((context) => context.activations));
  const firing = item.contexts.filter((context) => activationOn(words, context));
  firing.sort((a, b) => activationOn(words, b) - activationOn(words, a));
  const elsewhere = "It fires on that text, but more weakly than at these peaks, which are the only contexts that were kept.";
  return box(
    "",
    make("h3", {}, `${item.prm}, layer ${item.layer}, feature ${item.feature}`),
    words.length > 0 && !firing.length && make("p", { className: "muted" }, elsewhere),
    (firing.length ? firing : item.contexts).map((context) => contextView(context, strongest, words)),
  );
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
  const open = (item, query, byReader) => {
    if (byReader) remember({ feature: identify(item) });
    detail.replaceChildren(item ? featureView(item, query) : "None of these features matches. The table features has them all.");
  };
  const options = { rank: featureRank, render: featureCell, searchKey: "features", dependents: { feature: "" } };
  root.replaceChildren(grid({ columns, numeric, keys: 3, meanings: data.tables.features.meanings, rows, open, ...options }), detail);
}
