function showViewers() {
  for (const [id, build] of Object.entries({ features: featureBrowser, traces: traceViewer, steered: steeredViewer })) {
    const root = document.querySelector(`#${id} .viewer`);
    if (root) build(root);
  }
  document.querySelectorAll("[data-table]").forEach(showTable);
}

// A table is built when it is opened, which keeps a large report quick to load.
function showTable(details) {
  details.replaceChildren(details.firstElementChild, details.open ? tableView(data.tables[details.dataset.table]) : "");
}

// A link to a table or a verdict opens what it points to.
function openTarget(hash) {
  const target = document.getElementById(decodeURIComponent(hash.slice(1)));
  const folded = target?.closest("details") ?? (target?.matches(".answer") && target.querySelector(".mistake"));
  if (folded) folded.open = true;
  return target;
}

for (const details of document.querySelectorAll("[data-table]")) details.addEventListener("toggle", () => showTable(details));
for (const place of document.querySelectorAll("[data-download]")) place.append(downloadView(place.dataset.download));
// A link promises the whole table, also where the address has its hash already.
for (const link of document.querySelectorAll('a[href^="#"]')) {
  link.addEventListener("click", () => {
    const target = openTarget(link.hash);
    if (!target?.dataset.table) return;
    remember({ [`in-${target.dataset.table}`]: "" }, { replace: true });
    showTable(target);
  });
}
for (const quoted of document.querySelectorAll(".quoted, .quoted mark")) {
  for (const node of [...quoted.childNodes].filter((each) => each instanceof Text)) node.replaceWith(...revealed(node.data));
}
// A phone has no pointer to hover with, so meanings also show on a tap.
for (const name of ["focusin", "click", "mouseover"]) {
  document.addEventListener(name, ({ target }) => explain(target.closest?.("[data-meaning]")?.dataset.meaning));
}
addEventListener("popstate", showViewers);
addEventListener("hashchange", () => openTarget(location.hash));
showViewers();
openTarget(location.hash);
