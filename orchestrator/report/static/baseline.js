// Switches the baseline. The page holds each one's findings ready, so nothing is worked out here.
(() => {
  const shown = () => [...document.querySelectorAll(".view")];
  const views = new Map();
  const keep = (title, parts) => views.set(parts[0].dataset.baseline, { title, parts });
  const own = shown()[0].dataset.baseline;
  keep(document.title, shown());
  for (const template of document.querySelectorAll("body > template")) {
    keep(template.dataset.title, [...template.content.children]);
  }

  function show(changes) {
    choose(changes);
    const name = views.has(choices.baseline) ? choices.baseline : own;
    const { title, parts } = views.get(name);
    shown().forEach((part, index) => part === parts[index] || part.replaceWith(parts[index]));
    document.title = title;
    const picker = document.getElementById("baselines");
    if (picker) {
      const select = picker.querySelector("select");
      picker.hidden = false;
      select.value = name;
      select.onchange = () => {
        show({ baseline: select.value });
        document.querySelector("#baselines select").focus();
      };
    }
    dispatchEvent(new Event("view"));
  }

  // An entry without choices was reached by a link, which may be to a case under another baseline.
  function arrive() {
    if (history.state) return show(history.state);
    const id = location.hash.slice(1);
    const has = ([, view]) => view.parts.some((part) => part.querySelector(`#${CSS.escape(id)}`));
    const holder = id && !document.getElementById(id) && [...views].find(has);
    show({ baseline: holder ? holder[0] : shown()[0].dataset.baseline });
    if (holder) document.getElementById(id).scrollIntoView();
  }
  addEventListener("popstate", arrive);
  arrive();
})();
