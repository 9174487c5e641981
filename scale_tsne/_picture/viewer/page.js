// Joins the page's controls to the canvas. Users' text is only ever set as text, but for the key, which Python escaped.
window.viewer = (async () => {
  const $ = (id) => document.getElementById(id), data = JSON.parse($("data").textContent);
  const unpack = async (text) => new Response((await fetch(`data:;base64,${text}`)).body.pipeThrough(new DecompressionStream("gzip")));
  const array = async ({ type, bytes }) => new window[type](await (await unpack(bytes)).arrayBuffer());
  const decode = async (each) => [each.title, { ...each, codes: await array(each.codes), palette: await array(each.palette) }];
  const names = await (await unpack(data.names)).json(), cells = await Promise.all(data.cells.map(array));
  const colorings = new Map(await Promise.all(data.colorings.map(decode)));
  const viewer = { send() {} };
  let shown, latest, selected = [], picked = new Uint8Array(names.length);

  const map = cellCanvas($("map"), ...cells, {
    lassoing: () => $("lasso").checked,
    lasso: (inside, corners, event) => viewer.select(inside, { lasso: corners, add: event.shiftKey }),
    click: (cell, event) => cell >= 0 && shown.categories && selectCategory(shown.categories[shown.codes[cell]], event),
    hover(cell, event) {
      if (($("tip").hidden = cell === undefined)) return;
      const facts = [...colorings.values()].filter((each) => each.labels.length);
      $("tip").innerText = [names[cell], ...facts.map((each) => `${each.title}: ${each.labels[each.codes[cell]]}`)].join("\n");
      $("tip").style.left = `${Math.min(event.x + 14, innerWidth - $("tip").offsetWidth)}px`;
      $("tip").style.top = `${Math.min(event.y + 14, innerHeight - $("tip").offsetHeight)}px`;
    },
  });
  const selectCategory = (category, { shiftKey: add }) =>
    viewer.select((cell) => shown.categories[shown.codes[cell]] === category, { color: shown.title, category, add });
  const update = (title = shown.title) => {
    if (shown !== colorings.get(title)) [$("title").textContent, $("key").innerHTML] = [title, colorings.get(title).key];
    shown = colorings.get(title);
    // Cells that are not selected are see-through, to suit any theme. Amounts keep their hue there, to be compared.
    const faded = (color) => (shown.categories ? 0x48808080 : color & 0x58ffffff);
    map.show((cell, color = shown.palette[shown.codes[cell]]) => (picked[cell] || !selected.length ? color : faded(color)), picked);
    if (!data.framed) summarise();
  };
  const summarise = () => {
    const counts = shown.labels.map((label) => [label, 0]);
    if (shown.categories) for (const cell of selected) counts[shown.codes[cell]][1]++;
    const largest = counts.filter(([, n]) => n).sort((a, b) => b[1] - a[1]).slice(0, 8).map(([label, n]) => `${label} (${n.toLocaleString("en")})`);
    $("summary").innerText = `${selected.length.toLocaleString("en")} cells selected\n${largest.join(" · ")}`;
    $("download").disabled = !selected.length;
  };
  viewer.show = async (news) => {
    for (const entry of await Promise.all((latest = news).map(decode))) colorings.set(...entry);
    if (news === latest) update(news[0].title);
  };
  viewer.select = (test, gesture) => {
    [picked, selected] = [picked.map((was, cell) => Boolean((was && gesture?.add) || test(cell))), []];
    picked.forEach((is, cell) => is && selected.push(cell));
    update();
    if (gesture) viewer.send({ action: "select", ...gesture });
  };

  $("closer").onclick = () => map.zoomBy(1.6);
  $("farther").onclick = () => map.zoomBy(1 / 1.6);
  $("reset").onclick = map.reset;
  $("clear").onclick = () => viewer.select(() => false, {});
  addEventListener("keyup", (event) => event.key === "Escape" && event.target.type !== "search" && $("clear").click());
  $("key").onclick = (event) => event.target.closest("button") && selectCategory(Number(event.target.closest("button").dataset.code), event);
  if (!data.framed) {
    $("color").onchange = () => update($("color").value);
    $("download").onclick = () => {
      const file = new Blob([selected.map((cell) => `${names[cell]}\n`).sort().join("")]);
      Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "selected_cells.txt" }).click();
    };
  }
  update(data.colorings[0].title);
  return viewer;
})();
