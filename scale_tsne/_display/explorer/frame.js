// Shows the page in a notebook, and works the controls that need Python, which decides what is selected and shown.
const WAITING = "Waiting for the kernel…";
const GONE = "The kernel has restarted or stopped, so this explorer can store nothing. Run its cell again.";
const PATIENCE = 300; // milliseconds in which an answer seems to come at once

// Sends requests to Python, and says under the map what became of them.
function conversation(model, $) {
  const unanswered = new Map();
  let notices = [];
  let latest = null;
  let question = null; // the request that Python wants confirmed
  let isGone = false;

  function show() {
    const isLate = ({ action, sent }) => action !== "follow" && performance.now() - sent >= PATIENCE;
    const lines = [...unanswered.values()].some(isLate) ? [...notices, WAITING] : notices;
    $("notice").textContent = isGone ? GONE : [...new Set(lines)].join(" ");
    $("replace").hidden = isGone || !question;
  }

  function post(request) {
    const ticket = String(Math.random()); // other views of the widget hear the answer too
    if (isGone) return;
    unanswered.set(ticket, { ...request, sent: performance.now() });
    model.send({ ...request, ticket });
    return ticket;
  }

  return {
    question: () => question,
    follow: () => post({ action: "follow" }),
    send(request) {
      if (!unanswered.has(latest)) notices = [];
      question = null;
      latest = post(request);
      show();
      setTimeout(show, PATIENCE + 10);
    },
    hear({ ticket, notice, asks }) {
      const request = unanswered.get(ticket);
      if (!unanswered.delete(ticket)) return;
      if (notice) notices.push(notice);
      if (asks && ticket === latest) question = request;
      show();
    },
    withdrawQuestion() {
      if (question) notices = [];
      question = null;
      show();
    },
    end() {
      isGone = true;
      for (const id of ["color", "gene", "rank", "name", "column", "give", "store"]) $(id).disabled = true;
      $("genes").replaceChildren();
      $("summary").replaceChildren();
      show();
    },
  };
}

function onEnter(box, act) {
  box.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && !event.isComposing) act();
  });
}

function connectControls(talk, $) {
  const typed = (id) => $(id).value.trim();
  const columnOf = (action) => typed(action === "name" ? "column" : "name");
  const write = (action, replace = false) => talk.send({ action, name: typed("name"), column: columnOf(action), replace });

  $("color").onchange = () => talk.send({ action: "color", name: $("color").value || null });
  onEnter($("gene"), () => showGene(talk, typed("gene")));
  $("gene").oninput = ({ inputType }) => {
    const isFromList = !inputType || inputType === "insertReplacementText";
    if (isFromList) showGene(talk, typed("gene"));
  };
  $("rank").onclick = () => talk.send({ action: "rank" });
  $("give").onclick = () => write("name");
  onEnter($("name"), () => write("name"));
  onEnter($("column"), () => write("name"));
  $("store").onclick = () => write("store");
  // It takes what the boxes hold now. The consent is for the column that was asked about, and for no other.
  $("replace").onclick = () => {
    const { action, column } = talk.question();
    write(action, columnOf(action) === column);
  };
}

function showGene(talk, name) {
  if (name) talk.send({ action: "color", name, only_genes: true });
}

// Gives a function for each of the widget's traits, which shows its value.
function traitDisplays(viewer, talk, $) {
  const geneButton = ([name, title]) =>
    Object.assign(document.createElement("button"), { textContent: name, title, onclick: () => showGene(talk, name) });
  return {
    shown: viewer.show,
    in_tip: viewer.setTip,
    selected({ bits }) {
      const bytes = atob(bits);
      viewer.select((cell) => (bytes.charCodeAt(cell >> 3) << (cell & 7)) & 128);
      talk.withdrawQuestion();
    },
    panel({ choices, color, summary }) {
      const names = [...new Set([...choices, color])];
      $("color").replaceChildren(...names.map((name) => new Option(name ?? "density", name ?? "")));
      $("color").value = color ?? "";
      $("summary").innerText = summary;
    },
    genes: ({ top, remark }) => $("genes").replaceChildren(...top.map(geneButton), remark),
  };
}

// Gives a test of whether the kernel has forgotten the widget.
function kernelWatch(model, el) {
  // Every notebook marks the widget on a restart. Only JupyterLab's connection tells of a crash or a shutdown.
  const hasComm = () => model.widget_manager?.kernel?.hasComm?.(model.get("comm_id"));
  let hadComm = false;
  return () => {
    hadComm ||= hasComm();
    return el.classList.contains("jupyter-widgets-disconnected") || (hadComm && !hasComm());
  };
}

// Notebooks have no common signal for their theme, but the text in a dark one is light.
function isDark(el) {
  const [, green] = getComputedStyle(el).color.match(/[\d.]+/g) ?? [];
  return green > 127;
}

function render({ model, el }) {
  const frame = Object.assign(document.createElement("iframe"), { srcdoc: model.get("page"), title: "Map of cells" });
  frame.style = "width: calc(100% - 2px); height: 720px; box-sizing: content-box; border: 1px solid #8886";
  let page = null; // while none is loaded

  frame.onload = async () => {
    const { contentDocument: inside, contentWindow: window } = frame;
    const $ = (id) => inside.getElementById(id);
    const viewer = await window.viewer;
    if (!viewer || frame.contentDocument !== inside) return; // another page has taken its place
    const talk = conversation(model, $);
    page = { viewer, talk, displays: traitDisplays(viewer, talk, $) };
    viewer.send = talk.send;
    connectControls(talk, $);
    for (const [trait, display] of Object.entries(page.displays)) display(model.get(trait));
    // In a narrow window the legend goes under the map, and needs more room.
    new window.ResizeObserver(() => (frame.style.height = `${inside.body.offsetHeight || 720}px`)).observe(inside.body);
  };
  for (const trait of ["shown", "in_tip", "selected", "panel", "genes"]) {
    model.on(`change:${trait}`, () => page?.displays[trait](model.get(trait)));
  }
  model.on("change:page", () => {
    if (page) page.viewer.send = () => {};
    page = null;
    frame.srcdoc = model.get("page");
  });
  model.on("msg:custom", (message) => (message.cell_ran ? page?.talk.follow() : page?.talk.hear(message)));
  el.append(frame);

  const kernelIsGone = kernelWatch(model, el);
  const timer = setInterval(() => {
    page?.viewer.setTheme(isDark(el) ? "dark" : "light");
    if (kernelIsGone()) page?.talk.end();
  }, 200);
  return () => clearInterval(timer);
}
export default { render };
