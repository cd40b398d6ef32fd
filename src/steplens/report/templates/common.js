"use strict";
// Everything from the data enters the page as a text node, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

const box = (className, ...children) => make("div", { className }, ...children);

// A PRM may react to characters that a reader cannot see, so each gets its code point beside it.
function revealed(text) {
  return text.split(/((?! )[\p{Zs}\p{Cf}])/u).map((piece, index) => {
    if (index % 2 === 0) return piece;
    const code = piece.codePointAt(0).toString(16).toUpperCase().padStart(4, "0");
    return make("span", { className: "unseen", title: `U+${code}` }, piece);
  });
}

const stepText = (text) => box("text", revealed(text.replace(/[\r\n]+$/, "")));

// What is chosen stands in the URL, so that Back restores it and a link can be sent.
const remembered = (key) => new URLSearchParams(location.search).get(key);

function remember(changes, { replace = false } = {}) {
  const url = new URL(location.href);
  for (const [key, value] of Object.entries(changes)) {
    if (value) url.searchParams.set(key, value);
    else url.searchParams.delete(key);
  }
  try {
    history[replace ? "replaceState" : "pushState"](null, "", url);
  } catch {
    // Some previewers forbid it. The page works without.
  }
}

// A drop-down list, which calls `show` with the chosen item now and at every change.
// `dependents` are the keys of the lists that a change refills.
function chooser(name, key, items, identify, describe, show, { dependents = [], first = items[0] } = {}) {
  const options = items.map((item) => make("option", {}, describe(item)));
  const select = make("select", { name, autocomplete: "off" }, options);
  select.selectedIndex = items.indexOf(items.find((item) => identify(item) === remembered(key)) ?? first);
  select.onchange = () => {
    const item = items[select.selectedIndex];
    remember({ [key]: identify(item), ...Object.fromEntries(dependents.map((each) => [each, ""])) });
    show(item);
  };
  show(items[select.selectedIndex]);
  return make("label", {}, `${name} `, select);
}

function explain(text) {
  Object.assign(document.getElementById("meaning"), { textContent: text ?? "", hidden: !text });
}
