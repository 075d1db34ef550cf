// What the reader has chosen: the baseline, the filter and the sort.
// It is kept in the history's entry, which outlasts a reload and leaves the address as it is.
const choices = { sort: null, filter: null, ...history.state };

function choose(changes) {
  history.replaceState(Object.assign(choices, changes), "");
}

// Calls `show` now, and whenever the baseline changes or Back brings other choices.
function onView(show) {
  addEventListener("view", show);
  show();
}
