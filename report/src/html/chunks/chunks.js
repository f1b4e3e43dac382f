const [FINISHED, WRONG] = [1, 2];

function draw(parent, tag, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function drawGrid(svg, film, { x, y, width, height }) {
  const [right, bottom] = [x(film.chunks.length) + 110, y(film.ranks.length)];
  svg.setAttribute("viewBox", `0 0 ${right} ${bottom}`);
  svg.setAttribute("width", right);
  draw(svg, "text", { class: "naming", x: x(0), y: 11 }, film.naming);
  film.chunks.forEach((name, column) => draw(svg, "text", { x: x(column) + width / 2, y: y(0) - 5 }, name));
  return film.ranks.flatMap((rank, row) => {
    const middle = y(row) + height / 2 + 4;
    draw(svg, "text", { class: "row", x: x(0) - 6, y: middle }, `rank ${rank}`);
    return film.chunks.map((_, column) => {
      const cell = draw(svg, "g", {});
      draw(cell, "rect", { x: x(column), y: y(row), width, height, rx: 3 });
      draw(cell, "text", { x: x(column) + width / 2, y: middle });
      const complaint = film.complaints[row * film.chunks.length + column];
      if (complaint) draw(cell, "title", {}, complaint);
      return cell;
    });
  });
}

function project(figure, number) {
  const film = JSON.parse(figure.dataset.film);
  const [svg, slider, goals] = [figure.querySelector("svg"), figure.querySelector("input"), new Set(film.goals)];
  const [width, height] = [film.chunks.length > 16 ? 26 : 38, film.ranks.length > 8 ? 17 : 26];
  const [x, y] = [(column) => 72 + column * (width + (width > 30 ? 14 : 9)), (row) => 34 + row * (height + 3)];
  const cells = drawGrid(svg, film, { x, y, width, height });
  const tip = draw(svg, "marker", { id: `tip${number}`, viewBox: "0 0 10 10", refX: 8, refY: 5, markerWidth: 5.5, markerHeight: 5.5, orient: "auto" });
  draw(tip, "path", { d: "M0 0L10 5L0 10z" });
  const arrows = draw(svg, "g", { "marker-end": `url(#tip${number})` });

  function show() {
    const [values, frame] = [cells.map(() => 0), film.frames[slider.value]];
    for (const { changes } of film.frames.slice(0, +slider.value + 1)) for (const [cell, value] of changes) values[cell] = value;
    cells.forEach((cell, index) => {
      const [count, state] = [values[index] >> 2, values[index] & 3];
      const name = state & WRONG ? "wrong" : state & FINISHED ? "finished" : count ? "held" : "";
      cell.setAttribute("class", `${name} ${goals.has(index) ? "goal" : ""}`);
      cell.children[0].style.fillOpacity = name == "held" ? 0.15 + 0.5 * Math.min(1, count / (film.inputs ?? 1)) : 1;
      cell.children[1].textContent = film.inputs ? count || "" : { wrong: "✗", finished: "✓" }[name] ?? "";
    });
    arrows.replaceChildren();
    for (const [from, to, column] of frame.moves) {
      const [edge, start, end] = [x(column) + width, y(from) + height / 2, y(to) + height / 2];
      const bend = edge + (width > 30 ? 17 : 13);
      draw(arrows, "path", { class: "move", d: `M${edge} ${start}C${bend} ${start} ${bend} ${end} ${edge} ${end}` });
    }
    figure.querySelector("output").value = frame.step ? `after step ${frame.step} of ${film.frames.at(-1).step}` : "at the start";
  }

  slider.addEventListener("input", show);
  for (const button of figure.querySelectorAll("button")) {
    button.addEventListener("click", () => {
      slider.stepUp(+button.dataset.by);
      show();
    });
  }
  show();
}

document.querySelectorAll(".chunks").forEach(project);
