// Joins the page's controls to Bokeh's plot. Users' text is only ever set as text, but for the key, which Python escaped.
window.viewer = (async () => {
  const $ = (id) => document.getElementById(id), data = JSON.parse($("data").textContent);
  const unpack = async (text) => new Response((await fetch(`data:;base64,${text}`)).body.pipeThrough(new DecompressionStream("gzip")));
  const decode = async (each) => [each.title, { ...each, codes: new window[each.type](await (await unpack(each.codes)).arrayBuffer()) }];
  const names = await (await unpack(data.names)).json(), colorings = new Map(await Promise.all(data.colorings.map(decode)));
  await Bokeh.embed.embed_item(data.plot, "map");
  const [plot, cells, hover] = ["plot", "cells", "hover"].map((name) => Bokeh.documents[0].get_model_by_name(name));
  const source = cells.data_source, viewer = { onselect() {} };
  let shown, shift;

  const show = (title) => {
    shown = colorings.get(title);
    cells.glyph.fill_color.transform.setv({ palette: shown.palette, high: shown.palette.length - 0.5 });
    source.data = { ...source.data, code: shown.codes };
    [cells.visible, $("title").textContent, $("key").innerHTML] = [true, title, shown.key];
    summarise();
  };
  const summarise = () => {
    const picked = [...source.selected.indices], counts = shown.labels.map((label) => [label, 0]);
    if (shown.categories) for (const cell of picked) counts[shown.codes[cell]][1]++;
    const largest = counts.filter(([, n]) => n).sort((a, b) => b[1] - a[1]).slice(0, 8);
    $("selected").innerText = [`${picked.length.toLocaleString("en")} cells selected`, ...largest.map((each) => each.join(": "))].join("\n");
    $("download").disabled = !picked.length;
  };
  viewer.show = async (coloring) => (colorings.set(...(await decode(coloring))), show(coloring.title));
  viewer.select = (test) => (source.selected.indices = [...names.keys()].filter(test));

  hover.tooltips = (_, { index }) => {
    const facts = [...colorings.values()].filter((each) => each.labels.length).map((each) => `${each.title}: ${each.labels[each.codes[index]]}`);
    return Object.assign(document.createElement("div"), { innerText: [names[index], ...facts].join("\n") });
  };
  source.selected.properties.indices.change.connect(summarise);
  $("color").onchange = () => show($("color").value);
  $("clear").onclick = () => (viewer.select(() => false), viewer.onselect({}));
  $("key").onclick = ({ target, shiftKey: add }) => {
    const category = Number(target.closest("button")?.dataset.code), before = new Set(add ? source.selected.indices : []);
    if (Number.isNaN(category)) return;
    viewer.select((cell) => shown.categories[shown.codes[cell]] === category || before.has(cell));
    viewer.onselect({ color: shown.title, category, add });
  };
  $("download").onclick = () => {
    const lines = [...source.selected.indices].map((cell) => `${names[cell]}\n`).sort();
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(new Blob(lines)), download: "selected_cells.txt" }).click();
  };
  addEventListener("pointerup", (event) => (shift = event.shiftKey), true);
  addEventListener("keyup", (event) => event.key === "Escape" && $("clear").click());
  plot.js_event_callbacks = {
    reset: [() => $("clear").click()],
    selectiongeometry: [({ geometry: { x, y }, final }) => final && viewer.onselect({ lasso: [[...x], [...y]], add: shift })],
  };
  show(data.colorings[0].title);
  // Otherwise a short pause after pressing the button is a "long press", and no lasso or pan follows.
  try { Bokeh.require("core/ui_gestures").UIGestures.press_threshold = 60_000; } catch (error) { console.warn(error); }
  return viewer;
})();
