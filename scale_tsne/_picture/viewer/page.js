// Joins the page's controls to Bokeh's plot. Users' text is only ever set as text, but for the key, which Python escaped.
window.viewer = (async () => {
  const $ = (id) => document.getElementById(id), data = JSON.parse($("data").textContent);
  const unpack = async (text) => new Response((await fetch(`data:;base64,${text}`)).body.pipeThrough(new DecompressionStream("gzip")));
  const array = async ({ type, bytes }) => new window[type](await (await unpack(bytes)).arrayBuffer());
  const decode = async (each) => [each.title, { ...each, codes: await array(each.codes) }];
  const names = await (await unpack(data.names)).json(), [x, y, least] = await Promise.all(data.cells.map(array));
  const colorings = new Map(await Promise.all(data.colorings.map(decode)));
  await Bokeh.embed.embed_item(data.plot, "map");
  const [plot, cells, hover] = ["plot", "cells", "hover"].map((name) => Bokeh.documents[0].get_model_by_name(name));
  const { x_range, y_range } = plot, viewer = { onselect() {} };
  let shown, drawn, shift, timer, picked = new Uint8Array(names.length), selected = [];

  // Bokeh gets the top cell of each 1.5 pixels in sight. The others would be hidden, and would make it slow.
  const draw = () => {
    const [left, bottom] = [x_range.start, y_range.start], step = (1.5 * (x_range.end - left)) / $("map").clientWidth;
    const across = Math.ceil((x_range.end - left) / step), up = Math.ceil((y_range.end - bottom) / step);
    if (!(across * up > 0)) return;
    const top = new Int32Array(across * up).fill(-1);
    for (let cell = 0; cell < x.length; cell++) {
      const i = Math.floor((x[cell] - left) / step), j = Math.floor((y[cell] - bottom) / step), spot = j * across + i;
      if (i >= 0 && i < across && j >= 0 && j < up && (top[spot] < 0 || picked[cell] >= picked[top[spot]])) top[spot] = cell;
    }
    drawn = top.filter((cell) => cell >= 0).sort((a, b) => picked[a] - picked[b] || a - b);
    const grey = shown.palette.length, size = Math.min(450 / Math.sqrt(drawn.length), 9);
    cells.glyph.fill_color.transform.setv({ palette: [...shown.palette, "#dddddd"], high: grey + 0.5 });
    cells.data_source.data = {
      x: drawn.map((cell) => x[cell]), y: drawn.map((cell) => y[cell]), size: drawn.map((cell) => Math.max(size, least[cell])),
      code: drawn.map((cell) => (picked[cell] || !selected.length ? shown.codes[cell] : grey)),
    };
  };
  const update = (title = shown.title) => {
    if (shown !== colorings.get(title)) [$("title").textContent, $("key").innerHTML] = [title, colorings.get(title).key];
    shown = colorings.get(title);
    const counts = shown.labels.map((label) => [label, 0]);
    if (shown.categories) for (const cell of selected) counts[shown.codes[cell]][1]++;
    const largest = counts.filter(([, n]) => n).sort((a, b) => b[1] - a[1]).slice(0, 8).map(([label, n]) => `${label}: ${n.toLocaleString("en")}`);
    $("selected").innerText = [`${selected.length.toLocaleString("en")} cells selected`, ...largest].join("\n");
    $("download").disabled = !selected.length;
    draw();
  };
  viewer.show = async (coloring) => (colorings.set(...(await decode(coloring))), update(coloring.title));
  viewer.select = (test, gesture) => {
    picked = picked.map((was, cell) => Boolean((was && gesture?.add) || test(cell)));
    selected = [...picked.keys()].filter((cell) => picked[cell]);
    update();
    if (gesture) viewer.onselect(gesture);
  };
  // A cell is inside an outline if a ray from it crosses an odd number of sides.
  const inside = (xs, ys) => (cell) => xs.reduce((odd, _, i) => {
    const j = (i || xs.length) - 1, spans = ys[i] > y[cell] !== ys[j] > y[cell];
    return odd !== (spans && x[cell] < xs[i] + ((xs[j] - xs[i]) * (y[cell] - ys[i])) / (ys[j] - ys[i]));
  }, false);

  hover.tooltips = (_, { index }) => {
    const cell = drawn[index], facts = [...colorings.values()].filter((each) => each.labels.length);
    const lines = [names[cell], ...facts.map((each) => `${each.title}: ${each.labels[each.codes[cell]]}`)];
    return Object.assign(document.createElement("div"), { innerText: lines.join("\n") });
  };
  $("color").onchange = () => update($("color").value);
  $("clear").onclick = () => viewer.select(() => false, {});
  $("key").onclick = ({ target, shiftKey: add }) => {
    const category = Number(target.closest("button")?.dataset.code);
    if (!Number.isNaN(category)) viewer.select((cell) => shown.categories[shown.codes[cell]] === category, { color: shown.title, category, add });
  };
  $("download").onclick = () => {
    const file = new Blob([selected.map((cell) => `${names[cell]}\n`).sort().join("")]);
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "selected_cells.txt" }).click();
  };
  addEventListener("pointerup", (event) => (shift = event.shiftKey), true);
  addEventListener("keyup", (event) => event.key === "Escape" && $("clear").click());
  plot.js_event_callbacks = {
    reset: [() => $("clear").click()],
    selectiongeometry: [({ geometry: { x: [...xs], y: [...ys] }, final }) => final && viewer.select(inside(xs, ys), { lasso: [xs, ys], add: shift })],
  };
  for (const range of [x_range, y_range]) range.properties.end.change.connect(() => (clearTimeout(timer), (timer = setTimeout(draw, 80))));
  update(data.colorings[0].title);
  // Otherwise a short pause after pressing the button is a "long press", and no lasso or pan follows.
  try { Bokeh.require("core/ui_gestures").UIGestures.press_threshold = 60_000; } catch (error) { console.warn(error); }
  return viewer;
})();
