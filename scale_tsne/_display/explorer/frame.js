// Shows the page in a notebook, and works the controls that need Python, which decides what is
// selected and shown.
const WAITING = "Waiting for the kernel…";
const GONE =
  "The kernel has restarted or stopped, so this explorer can store nothing. Run its cell again.";
const INSTANT_MS = 300; // an answer within this time seems to come at once
const POLL_MS = 200;
const USUAL_HEIGHT = 720;
const TRAITS = ["shown", "in_tooltip", "selected", "panel", "genes"];
const CONTROLS_THAT_NEED_PYTHON = ["color", "gene", "rank", "name", "column", "give", "store"];

// Sends requests to Python, and says under the map what became of them.
function kernelClient(model, $) {
  const unanswered = new Map();
  let notices = [];
  let latestId = null;
  let question = null; // the request that Python wants confirmed
  let isGone = false;

  function isLate({ action, sent }) {
    return action !== "refresh" && performance.now() - sent >= INSTANT_MS;
  }

  function show() {
    const lines = new Set(notices);
    if ([...unanswered.values()].some(isLate)) lines.add(WAITING);
    $("notice").textContent = isGone ? GONE : [...lines].join(" ");
    $("replace").hidden = isGone || !question;
  }

  function post(request) {
    if (isGone) return null;
    const id = String(Math.random()); // other views of the widget hear the answer too
    unanswered.set(id, { ...request, sent: performance.now() });
    model.send({ ...request, request_id: id });
    return id;
  }

  return {
    question: () => question,
    refresh: () => post({ action: "refresh" }),
    send(request) {
      if (!unanswered.has(latestId)) notices = [];
      question = null;
      latestId = post(request);
      show();
      setTimeout(show, INSTANT_MS + 10);
    },
    receive({ request_id: id, notice, is_question: isQuestion }) {
      const request = unanswered.get(id);
      if (!request) return;
      unanswered.delete(id);
      if (notice) notices.push(notice);
      if (isQuestion && id === latestId) question = request;
      show();
    },
    withdrawQuestion() {
      if (question) notices = [];
      question = null;
      show();
    },
    end() {
      isGone = true;
      for (const id of CONTROLS_THAT_NEED_PYTHON) $(id).disabled = true;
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

function connectControls(kernel, $) {
  const typed = (id) => $(id).value.trim();
  const columnOf = (action) => typed(action === "name" ? "column" : "name");

  function write(action, replace = false) {
    kernel.send({ action, name: typed("name"), column: columnOf(action), replace });
  }

  $("color").onchange = () => kernel.send({ action: "color", name: $("color").value || null });
  onEnter($("gene"), () => showGene(kernel, typed("gene")));
  $("gene").oninput = ({ inputType }) => {
    const isFromList = !inputType || inputType === "insertReplacementText";
    if (isFromList) showGene(kernel, typed("gene"));
  };
  $("rank").onclick = () => kernel.send({ action: "rank" });
  $("give").onclick = () => write("name");
  onEnter($("name"), () => write("name"));
  onEnter($("column"), () => write("name"));
  $("store").onclick = () => write("store");
  // It takes what the boxes hold now. The consent is only for the column that was asked about.
  $("replace").onclick = () => {
    const { action, column } = kernel.question();
    write(action, columnOf(action) === column);
  };
}

function showGene(kernel, name) {
  if (name) kernel.send({ action: "color", name, only_genes: true });
}

function geneButton(kernel, name, hint) {
  const button = document.createElement("button");
  button.textContent = name;
  button.title = hint;
  button.onclick = () => showGene(kernel, name);
  return button;
}

// As NumPy's packbits stores them: the first of eight is a byte's highest bit.
function bitAt(bytes, index) {
  const byte = bytes.charCodeAt(index >> 3);
  return (byte >> (7 - (index % 8))) & 1;
}

// Gives a function for each of the widget's traits, which shows its value.
function traitDisplays(viewer, kernel, $) {
  return {
    shown: viewer.show,
    in_tooltip: viewer.setTooltip,
    selected({ bits }) {
      const bytes = atob(bits);
      viewer.select((cell) => bitAt(bytes, cell));
      kernel.withdrawQuestion();
    },
    panel({ choices, color, summary }) {
      const names = [...new Set([...choices, color])];
      const options = names.map((name) => new Option(name ?? "density", name ?? ""));
      $("color").replaceChildren(...options);
      $("color").value = color ?? "";
      $("summary").innerText = summary;
    },
    genes({ top, remark }) {
      const buttons = top.map(([name, hint]) => geneButton(kernel, name, hint));
      $("genes").replaceChildren(...buttons, remark);
    },
  };
}

// Gives a test of whether the kernel has forgotten the widget.
function kernelWatch(model, el) {
  const hasComm = () => model.widget_manager?.kernel?.hasComm?.(model.get("comm_id"));
  let hadComm = false;
  return () => {
    hadComm ||= hasComm();
    // Every notebook marks the widget on a restart.
    if (el.classList.contains("jupyter-widgets-disconnected")) return true;
    // Only JupyterLab's connection tells of a crash or a shutdown.
    return hadComm && !hasComm();
  };
}

// Notebooks have no common signal for their theme, but the text in a dark one is light.
function isDark(el) {
  const [, green] = getComputedStyle(el).color.match(/[\d.]+/g) ?? [];
  return green > 127;
}

// In a narrow window the legend goes under the map, and needs more room.
function fitHeightToPage(frame) {
  const { body } = frame.contentDocument;
  const observer = new frame.contentWindow.ResizeObserver(() => {
    frame.style.height = `${body.offsetHeight || USUAL_HEIGHT}px`;
  });
  observer.observe(body);
}

// Joins a loaded page to Python, and shows the widget's state in it.
function connectPage(model, pageDocument, viewer) {
  const $ = (id) => pageDocument.getElementById(id);
  const kernel = kernelClient(model, $);
  viewer.send = kernel.send;
  connectControls(kernel, $);
  const displays = traitDisplays(viewer, kernel, $);
  for (const trait of TRAITS) displays[trait](model.get(trait));
  return { viewer, kernel, displays };
}

function render({ model, el }) {
  const frame = document.createElement("iframe");
  frame.srcdoc = model.get("page");
  frame.title = "Map of cells";
  frame.style.width = "calc(100% - 2px)";
  frame.style.height = `${USUAL_HEIGHT}px`;
  frame.style.boxSizing = "content-box";
  frame.style.border = "1px solid #8886";
  let page = null; // while none is loaded

  frame.onload = async () => {
    const pageDocument = frame.contentDocument;
    const viewer = await frame.contentWindow.viewer;
    const wasReplaced = frame.contentDocument !== pageDocument;
    if (!viewer || wasReplaced) return;
    page = connectPage(model, pageDocument, viewer);
    fitHeightToPage(frame);
  };
  for (const trait of TRAITS) {
    model.on(`change:${trait}`, () => page?.displays[trait](model.get(trait)));
  }
  model.on("change:page", () => {
    if (page) page.viewer.send = () => {};
    page = null;
    frame.srcdoc = model.get("page");
  });
  model.on("msg:custom", (message) => {
    if (message.cell_ran) page?.kernel.refresh();
    else page?.kernel.receive(message);
  });
  el.append(frame);

  const kernelIsGone = kernelWatch(model, el);
  const timer = setInterval(() => {
    page?.viewer.setTheme(isDark(el) ? "dark" : "light");
    if (kernelIsGone()) page?.kernel.end();
  }, POLL_MS);
  return () => clearInterval(timer);
}

export default { render };
