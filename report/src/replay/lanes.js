const filter = document.getElementById("filter");
const lanes = [...document.querySelectorAll("tr[data-rank]")];
const roles = [...document.querySelectorAll(".filters [type=checkbox]")];

// Numbers and ranges select ranks; anything else is searched for.
function matcher(query) {
  if (!/^\d[\d\s,-]*$/.test(query)) {
    return (lane) => lane.textContent.toLowerCase().includes(query);
  }
  const ranges = [...query.matchAll(/(\d+)(?:\s*-\s*(\d+))?/g)];
  return (lane) => ranges.some(([, low, high = low]) => +low <= +lane.dataset.rank && +lane.dataset.rank <= +high);
}

function show() {
  const matches = matcher(filter.value.trim().toLowerCase());
  const wanted = new Set(roles.filter((role) => role.checked).map((role) => role.value));
  for (const lane of lanes) lane.hidden = !wanted.has(lane.className) || !matches(lane);
  const count = lanes.filter((lane) => !lane.hidden).length;
  document.getElementById("shown").value = `${count} of ${lanes.length} ranks`;
}

function showAll() {
  filter.value = "";
  for (const role of roles) role.checked = true;
  show();
}

if (filter) {
  for (const input of [filter, ...roles]) input.addEventListener("input", show);
  // A link to a lane must find it.
  document.addEventListener("click", (event) => event.target.closest("a") && showAll());
  show();
  const root = lanes.find((lane) => lane.matches(".culprit, .suspect"));
  if (root) document.querySelector(".lanes").scrollTop = root.offsetTop - 3 * root.offsetHeight;
}
