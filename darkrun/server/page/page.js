// Names of files and classes are other people's text: they enter the page only as text nodes.

const $ = (id) => document.getElementById(id);

// The server is asked once, at the slider's lowest value, so that filters need no new request.
const LOWEST_THRESHOLD = $("threshold").min;
const CANVAS_SIDE = 1400; // Pixels of the longer side, whatever the picture's own size.

let models = [];
let key = ""; // Kept nowhere else, so it goes with the tab.
let file = null; // The picture or frame that was last sent.
let shown = null; // Its bitmap, the server's answer and the times.
let camera = null; // The MediaStream, while it runs.
let request = new AbortController();
const hiddenClasses = new Set();

const model = () => models[$("model").selectedIndex];
const isDetector = () => model().kind === "detector";
const route = () => (isDetector() ? "v1/detect" : "v1/classify");
const threshold = () => $("threshold").valueAsNumber;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Talking to the server

async function call(path, options = {}) {
  // Headers take bytes, and a key may hold any letter.
  const token = String.fromCharCode(...new TextEncoder().encode(key));
  const headers = key ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { ...options, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server does not answer. Is it still running?");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    $("login").hidden = false;
    $("key").focus();
    throw new Error(key ? "The API key is wrong." : "This server needs its API key.");
  }
  const refusal = await response.json().catch(() => ({}));
  throw new Error(refusal.error ?? `The server answered ${response.status} ${response.statusText}.`);
}

// Runs what the user asked for, and puts a failure into words.
async function attempt(action) {
  $("error").textContent = "";
  try {
    await action();
  } catch (error) {
    if (error.name === "AbortError") return;
    $("error").textContent = error.message;
    $("error").scrollIntoView({ block: "nearest" });
  }
}

async function loadModels() {
  ({ models } = await (await call("v1/models")).json());
  $("login").hidden = true;
  $("model").replaceChildren(...models.map(({ name }) => new Option(name)));
  await changeModel();
}

async function changeModel() {
  const { kind, width, height, classes } = model();
  $("about").textContent = `${kind}, ${width} × ${height}, ${counted(classes.length, "class", "classes")}`;
  $("box-title").hidden = !isDetector();
  $("threshold").value = isDetector() ? $("threshold").defaultValue : LOWEST_THRESHOLD;
  hiddenClasses.clear();
  $("classes").replaceChildren();
  shown = null;
  render();
  await Promise.all([loadGraph(), file && !camera && send(file)]);
}

async function loadGraph() {
  const wanted = model();
  const svg = await (await call(`v1/models/${encodeURIComponent(wanted.name)}/graph.svg`)).blob();
  if (wanted !== model()) return;
  URL.revokeObjectURL($("graph").src);
  Object.assign($("graph"), { src: URL.createObjectURL(svg), hidden: false });
}

async function send(picture) {
  request.abort();
  const { signal } = (request = new AbortController());
  file = picture;
  $("name").textContent = camera ? "" : file.name;
  if (!model()) return loadModels(); // Which sends the picture, once there is a model.
  if (!camera) $("status").textContent = "Working…";
  const body = new FormData();
  body.append("image", picture);
  const post = (options) =>
    call(`${route()}?${new URLSearchParams({ model: model().name, ...options })}`, { method: "POST", body, signal });
  try {
    const started = performance.now();
    const response = await post(isDetector() ? { threshold: LOWEST_THRESHOLD } : {});
    const answer = await response.json();
    const total = performance.now() - started;
    const inference = Number(response.headers.get("Server-Timing")?.split("dur=")[1]);
    // The server reads formats that browsers do not, such as TIFF, and can send them back as JPEG.
    const bitmap = await createImageBitmap(picture).catch(async () => {
      const plain = await post({ format: "jpeg", ...(isDetector() && { max_detections: 0 }) });
      return createImageBitmap(await plain.blob());
    });
    signal.throwIfAborted();
    shown?.bitmap.close();
    shown = { bitmap, answer, total, inference };
  } catch (error) {
    if (!signal.aborted) shown = null; // The last picture's boxes must not pass for this one's.
    throw error;
  } finally {
    if (!signal.aborted) render();
  }
}

function open(picture) {
  if (!picture) return;
  stopCamera();
  attempt(() => send(picture));
}

// The camera

async function runCamera() {
  if (!navigator.mediaDevices) throw new Error("Browsers allow the camera only on localhost or over HTTPS.");
  const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } }).catch((error) => {
    throw new Error(`The camera cannot be used: ${error.message}.`);
  });
  stopCamera(); // That of an earlier click, which waited for the same permission.
  camera = stream;
  $("camera").textContent = "Stop the camera";
  $("status").ariaLive = "off"; // A screen reader would read out every frame.
  try {
    const video = element("video", { srcObject: stream, muted: true, playsInline: true });
    await video.play();
    while (camera === stream && stream.active) {
      const frame = element("canvas", { width: video.videoWidth, height: video.videoHeight });
      frame.getContext("2d").drawImage(video, 0, 0);
      const jpeg = await new Promise((resolve) => frame.toBlob(resolve, "image/jpeg", 0.9));
      if (camera !== stream) break;
      await send(new File([jpeg], "camera.jpg")).catch((error) => {
        if (error.name !== "AbortError") throw error; // Choosing another model drops one frame.
      });
      await new Promise(requestAnimationFrame); // Which a hidden tab never gets.
    }
  } finally {
    if (camera === stream) stopCamera();
  }
}

function stopCamera() {
  camera?.getTracks().forEach((track) => track.stop());
  camera = null;
  $("camera").textContent = "Use the camera";
  $("status").ariaLive = "polite";
}

// Showing the answer

const counted = (number, one, many) => `${number} ${number === 1 ? one : many}`;
const colourOf = (classId) => `hsl(${((0.55 + classId * 0.618034) % 1) * 360} 90% 62%)`;

function render() {
  const found = shown ? (shown.answer.detections ?? shown.answer.classes) : [];
  const passed = found.filter(({ confidence }) => confidence > threshold());
  const kept = passed.filter(({ class_id }) => !hiddenClasses.has(class_id));
  $("threshold-value").textContent = threshold().toFixed(2);
  $("hint").hidden = Boolean(shown);
  $("canvas").hidden = !shown;
  $("rows").replaceChildren(...kept.map(tableRow));
  $("status").textContent = shown ? summary(kept.length) : "";
  $("curl").textContent = model() ? curlLine() : "";
  renderFilters(passed);
  if (shown) draw(kept);
}

function summary(count) {
  const results = isDetector() ? counted(count, "object", "objects") : counted(count, "class", "classes");
  const network = Number.isNaN(shown.inference) ? "" : `, ${Math.round(shown.inference)} ms of it in the network`;
  return `${results} in ${Math.round(shown.total)} ms${network}`;
}

function tableRow({ class_id, name, confidence, xyxy }) {
  const swatch = element("span", { className: "swatch" });
  swatch.style.background = colourOf(class_id);
  const box = xyxy ? [element("td", {}, xyxy.map(Math.round).join(", "))] : [];
  return element("tr", {}, element("td", {}, swatch, name), element("td", {}, confidence.toFixed(2)), ...box);
}

// A filter is made once and then only hidden, so that it keeps its place and the keyboard's focus.
function renderFilters(passed) {
  const counts = new Map();
  for (const { class_id } of passed) counts.set(class_id, (counts.get(class_id) ?? 0) + 1);
  for (const classId of counts.keys()) if (!$(`class-${classId}`)) $("classes").append(filter(classId));
  for (const label of $("classes").children) {
    const classId = Number(label.control.value);
    label.lastChild.textContent = ` ${counts.get(classId) ?? 0}`;
    label.hidden = !(counts.has(classId) || hiddenClasses.has(classId) || camera || label.matches(":focus-within"));
  }
  $("filters").hidden = [...$("classes").children].every((label) => label.hidden);
}

function filter(classId) {
  const box = element("input", { id: `class-${classId}`, type: "checkbox", checked: true, value: classId });
  box.onchange = () => {
    hiddenClasses[box.checked ? "delete" : "add"](classId);
    render();
  };
  return element("label", {}, box, ` ${model().classes[classId]}`, element("span", { className: "quiet" }));
}

function draw(results) {
  const { bitmap, answer } = shown;
  const canvas = $("canvas");
  const zoom = CANVAS_SIDE / Math.max(answer.width, answer.height);
  canvas.width = Math.ceil(answer.width * zoom);
  canvas.height = Math.ceil(answer.height * zoom);
  const pen = canvas.getContext("2d");
  pen.drawImage(bitmap, 0, 0, canvas.width, canvas.height);

  const pixel = canvas.width / Math.max(canvas.clientWidth, 1); // One of the screen's.
  const line = 19 * pixel;
  Object.assign(pen, { font: `${13 * pixel}px system-ui, sans-serif`, lineWidth: 2 * pixel, textBaseline: "middle" });
  // The best comes last, to lie on top. A classifier's classes are listed in the corner.
  for (const [place, { class_id, name, confidence, xyxy }] of [...results.entries()].reverse()) {
    const [left, top, right, bottom] = xyxy?.map((side) => side * zoom) ?? [0, (place + 1) * line];
    const caption = `${name} ${confidence.toFixed(2)}`;
    const width = pen.measureText(caption).width + 8 * pixel;
    const x = Math.max(0, Math.min(left - pixel, canvas.width - width));
    const y = Math.max(0, top - line);
    pen.strokeStyle = pen.fillStyle = colourOf(class_id);
    if (xyxy) pen.strokeRect(left, top, right - left, bottom - top);
    pen.fillRect(x, y, width, line);
    pen.fillStyle = "black";
    pen.fillText(caption, x + 4 * pixel, y + line / 2);
  }
}

function curlLine() {
  const query = new URLSearchParams({ model: model().name });
  if (isDetector()) query.set("threshold", threshold());
  if (isDetector() && hiddenClasses.size) {
    // The ticked ones. Of many classes, the page offers only those that it has met.
    const ticked = $("classes").querySelectorAll("label:not([hidden]) :checked");
    for (const { value } of ticked) query.append("classes", model().classes[value]);
    if (!ticked.length) query.set("max_detections", 0);
  }
  const forShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  const name = file?.name ?? "photo.jpg";
  const forCurl = /^\w[\w.-]*$/.test(name) ? name : `"${name.replace(/["\\]/g, "\\$&")}"`;
  const authorization = key ? ' -H "Authorization: Bearer $DARKRUN_API_KEY"' : "";
  return `curl${authorization} -F ${forShell(`image=@${forCurl}`)} ${forShell(new URL(`${route()}?${query}`, location).href)}`;
}

async function copyCurl() {
  getSelection().selectAllChildren($("curl"));
  if (!navigator.clipboard) throw new Error("Browsers copy only on localhost or over HTTPS. The line is selected for you.");
  await navigator.clipboard.writeText($("curl").textContent);
  $("copy").textContent = "Copied";
  setTimeout(() => ($("copy").textContent = "Copy"), 2000);
}

// Events

$("choose").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  open(target.files[0]);
  target.value = ""; // Else choosing the same file again does nothing.
};
$("camera").onclick = () => (camera ? stopCamera() : attempt(runCamera));
$("model").onchange = () => {
  request.abort();
  attempt(changeModel);
};
$("threshold").oninput = render;
$("copy").onclick = () => attempt(copyCurl);
$("login").onsubmit = (event) => {
  event.preventDefault();
  key = $("key").value.trim();
  attempt(loadModels);
};
addEventListener("resize", render);
addEventListener("paste", (event) => open(event.clipboardData.files[0]));
addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
});
addEventListener("dragleave", () => document.body.classList.remove("dragging"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  const [picture] = event.dataTransfer.files;
  if (picture) open(picture);
  else $("error").textContent = "That was a link or text. Save the picture, and drop its file.";
});

render();
attempt(loadModels);
