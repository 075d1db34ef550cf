// Zoom, search and arrow keys for the flame graphs, each set up when it is first shown.
(() => {
  const HINT = "Click a frame to zoom. Keys: arrows move, Enter zooms, Escape resets.";
  const NO_MATCH = "No frame matches. Narrow frames are left out, and native functions may be.";
  const ROW = 20; // pixels; flame.py has the same figure

  function make(tag, properties) {
    return Object.assign(document.createElement(tag), properties);
  }

  // Frames come in depth-first order, so a frame's caller is the last one seen a row above.
  function readFrames(graph) {
    const stack = [];
    return [...graph.children].map((element) => {
      const number = (name) => parseFloat(element.getAttribute(name));
      while (stack.length && stack.at(-1).top >= number("y")) stack.pop();
      const title = element.firstChild.textContent;
      const frame = {
        element, title, name: title.slice(0, title.lastIndexOf("\n")).toLowerCase(),
        left: number("x"), width: number("width"), top: number("y"),
        callers: [...stack], callees: [],
      };
      stack.at(-1)?.callees.push(frame);
      stack.push(frame);
      return frame;
    });
  }

  function zoom(frames, target) {
    for (const frame of frames) {
      const above = target.callers.includes(frame);
      const inside = frame === target || frame.callers.includes(target);
      const scale = 100 / target.width;
      frame.element.classList.toggle("outside", !above && !inside);
      frame.element.classList.toggle("narrow", inside && frame.width * scale < 3);
      frame.element.setAttribute("x", `${inside ? (frame.left - target.left) * scale : 0}%`);
      frame.element.setAttribute("width", `${inside ? frame.width * scale : 100}%`);
    }
  }

  // Marks the frames that hold `text`, and returns those within the zoom, with their description.
  function search(graph, frames, text, zoomed) {
    const all = frames.filter((frame) => text && frame.name.includes(text));
    const matches = new Set(all.filter((frame) => !frame.element.classList.contains("outside")));
    graph.classList.toggle("searching", Boolean(text));
    frames.forEach((frame) => frame.element.classList.toggle("match", matches.has(frame)));
    if (!all.length) return { matches: [], words: text && NO_MATCH };
    const outermost = [...matches].filter((frame) => !frame.callers.some((c) => matches.has(c)));
    const share = outermost.reduce((sum, frame) => sum + Math.min(frame.width, zoomed.width), 0);
    const count = `${matches.size} matching frame${matches.size === 1 ? "" : "s"}`;
    const whole = zoomed === frames[0] ? "the time" : "the time in view";
    const outside = all.length > matches.size ? `; ${all.length - matches.size} outside the zoom` : "";
    const words = `${count}, ${Math.round((100 * share) / zoomed.width)}% of ${whole}${outside}`;
    return { matches: [...matches], words };
  }

  // Says how many matches the graph's window has been scrolled away from.
  function scrolledAway(pane, matches) {
    const above = matches.filter((frame) => frame.top + ROW / 2 < pane.scrollTop).length;
    const below = matches.filter((frame) => frame.top + ROW / 2 > pane.scrollTop + pane.clientHeight).length;
    return (above ? `; scroll up for ${above}` : "") + (below ? `; scroll down for ${below}` : "");
  }

  function neighbour(frames, frame, key) {
    const shown = (other) => !other.element.classList.contains("outside");
    const row = frames.filter((other) => other.top === frame.top && shown(other));
    return {
      ArrowUp: frame.callers.at(-1),
      ArrowDown: frame.callees.find(shown),
      ArrowLeft: row[row.indexOf(frame) - 1],
      ArrowRight: row[row.indexOf(frame) + 1],
    }[key];
  }

  function setUp(section) {
    if (!section.open || section.querySelector(".controls")) return;
    const graph = section.querySelector(".flame");
    const frames = readFrames(graph);
    const input = make("input", { type: "search", placeholder: "Search functions", ariaLabel: "Search functions" });
    const reset = make("button", { textContent: "Reset zoom" });
    const found = make("output", { className: "muted" });
    const status = make("p", { className: "flame-status small muted", textContent: HINT });
    const controls = make("div", { className: "controls" });
    controls.append(input, reset, found);
    graph.parentNode.before(controls);
    graph.parentNode.after(status);
    let zoomed = frames[0];
    let result = { matches: [], words: "" };
    const pane = graph.parentNode;
    const report = () => (found.value = result.words + scrolledAway(pane, result.matches));
    pane.onscroll = report;
    function show(target) {
      zoom(frames, (zoomed = target));
      result = search(graph, frames, input.value.trim().toLowerCase(), zoomed);
      report();
    }
    reset.onclick = () => show(frames[0]);
    input.oninput = () => show(zoomed);

    for (const frame of frames) {
      const { element } = frame;
      const describe = () => (status.textContent = frame.title.replaceAll("\n", ": "));
      element.setAttribute("role", "button");
      element.tabIndex = frame === frames[0] ? 0 : -1;
      element.onmouseenter = element.onfocus = describe;
      element.onclick = () => show(frame);
      element.onkeydown = (event) => {
        if (event.key === "Enter" || event.key === " ") show(frame);
        else if (event.key === "Escape") show(frames[0]);
        else if (event.key.startsWith("Arrow")) neighbour(frames, frame, event.key)?.element.focus();
        else return;
        event.preventDefault();
      };
    }
  }

  onView(() => {
    for (const section of document.querySelectorAll(".flames")) {
      section.ontoggle = () => setUp(section);
      setUp(section);
    }
  });
})();
