// Shows an image and reports gestures on it. Python turns them into masks.
// Gradio runs this with `element`, `props`, `trigger` and `watch`.

// Gradio resets the element's own content whenever the value changes.
const host = element.querySelector("div");
const root = host.attachShadow({ mode: "open" });
root.innerHTML = props.markup;
const part = (id) => root.getElementById(id);
const controls = root.querySelector("form").elements;
const highlight = document.head.appendChild(document.createElement("style"));
let gesture = null;

function show() {
  const value = props.value || {};
  part("title").textContent = value.title;
  part("hint").textContent = value.hint;
  const card = `.card[data-handle="${value.handle}"] .layers`;
  highlight.textContent = `${card} { outline: 3px solid var(--color-accent) }`;
  for (const layer of ["image", "mask"]) {
    if (!value[layer]) part(layer).removeAttribute("src");
    else if (part(layer).src !== value[layer]) part(layer).src = value[layer];
  }
}

function fit() {
  const { naturalWidth: width, naturalHeight: height } = part("image");
  const frame = part("window");
  if (!width) return;
  const middle = [
    (frame.scrollLeft + frame.clientWidth / 2) / frame.scrollWidth,
    (frame.scrollTop + frame.clientHeight / 2) / frame.scrollHeight,
  ];
  const whole = Math.min(frame.offsetWidth / width, frame.offsetHeight / height);
  const scale = whole * 2 ** controls.zoom.value;
  part("stage").style.width = `${Math.floor(width * scale)}px`;
  part("stage").style.height = `${Math.floor(height * scale)}px`;
  frame.scrollTo(
    middle[0] * frame.scrollWidth - frame.clientWidth / 2,
    middle[1] * frame.scrollHeight - frame.clientHeight / 2,
  );
}

function placeOf(event) {
  const { left, top } = part("stage").getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

function sketch({ tool, points, line }) {
  const [[x, y], [u, v]] = [points[0], points.at(-1)];
  const corners = tool === "box" ? [[x, y], [u, y], [u, v], [x, v], [x, y]] : [[x, y], ...points];
  line.setAttribute("points", (tool === "click" ? [[x, y], [x, y]] : corners).join(" "));
  line.setAttribute("stroke-width", { brush: controls.size.value, click: 10 }[tool] ?? 2);
  line.setAttribute("fill", tool === "outline" ? "#ffe60055" : "none");
  line.setAttribute("opacity", tool === "brush" ? 0.6 : 1);
}

// A gesture may start beside the image, as a box around an object at its edge does.
part("window").addEventListener("pointerdown", (event) => {
  const isOnScrollbar =
    event.target === part("window") &&
    (event.offsetX >= event.target.clientWidth || event.offsetY >= event.target.clientHeight);
  if (event.button || isOnScrollbar || !props.value?.image) return;
  part("pad").setPointerCapture(event.pointerId);
  const line = document.createElementNS("http://www.w3.org/2000/svg", "polyline");
  part("marks").append(line);
  gesture = {
    ticket: props.value.ticket,
    tool: controls.tool.value,
    erases: controls.erase.checked !== event.shiftKey,
    points: [placeOf(event)],
    line,
  };
  sketch(gesture);
});

part("pad").addEventListener("pointermove", (event) => {
  const [x, y] = placeOf(event);
  const radius = controls.tool.value === "brush" ? controls.size.value / 2 : 0;
  Object.entries({ cx: x, cy: y, r: radius }).forEach((pair) => part("tip").setAttribute(...pair));
  if (!gesture) return;
  gesture.points.push([x, y]);
  sketch(gesture);
});

part("pad").addEventListener("pointerleave", () => part("tip").setAttribute("r", 0));

part("pad").addEventListener("lostpointercapture", () => {
  if (!gesture) return;
  const { ticket, tool, erases, line } = gesture;
  const { width, height } = part("stage").getBoundingClientRect();
  const points = gesture.points.map(([x, y]) => [x / width, y / height]);
  gesture = null;
  line.classList.add("sent");
  part("pad").style.cursor = "progress";
  trigger("input", { ticket, mark: { tool, erases, points, width: controls.size.value / width } });
});

// The sketch stays until Python has answered, whether with a mask or with a message.
document.addEventListener("studio-done", () => {
  root.querySelectorAll(".sent").forEach((line) => line.remove());
  part("pad").style.cursor = "";
});

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("textarea, input[type=text], input[type=number]");
  const isChord = (event.ctrlKey || event.metaKey || event.altKey) && event.key !== "z";
  if (isTyping || isChord || event.repeat || gesture) return;
  document.getElementById(`key-${event.key.toLowerCase()}`)?.click();
});

controls.bare.addEventListener("input", () => (part("mask").hidden = controls.bare.checked));
controls.zoom.addEventListener("input", fit);
part("image").addEventListener("load", fit);
new ResizeObserver(fit).observe(part("window"));
watch("value", show);
show();
