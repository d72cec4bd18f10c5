// What the page does in the browser. All that comes from a user or the model is put in as text, never as markup.

let latestRequest = 0; // The response to any earlier one is dropped.

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function show(...children) {
  const result = document.getElementById("result");
  result.replaceChildren(...children);
  if (children.length) result.scrollIntoView({ block: "nearest" }); // On a phone it is below the button.
}

function percent(share) {
  return `${Math.round(100 * share)}%`;
}

function candidateRow(candidate, largestScore) {
  const bar = element("i", "");
  bar.style.width = percent(candidate.score / largestScore);
  const cells = [["th", candidate.answer], ["td", bar], ["td", candidate.score.toFixed(2)]];
  return element("tr", "", ...cells.map(([tag, content]) => element(tag, "", content)));
}

function showAnswer({ answer, pictures, note }) {
  const confidence = answer.calibrated
    ? `Confidence: ${percent(answer.confidence)}`
    : `Confidence: ${percent(answer.confidence)} (its own guess, which may be too high)`;
  const largestScore = Math.max(1, answer.candidates[0].score);
  const figures = Object.entries(pictures).slice(1).map(([caption, src]) => {
    const picture = Object.assign(element("img", ""), { src, alt: caption });
    return element("figure", "", picture, element("figcaption", "", `${caption}. Brighter counts more.`));
  });
  show(
    element("p", "question", answer.question),
    element("p", "answer", answer.answer),
    element("p", "confidence", confidence),
    element("p", "declaration", answer.declaration ? `The question as a statement: ${answer.declaration}` : ""),
    element("table", "", ...answer.candidates.map((candidate) => candidateRow(candidate, largestScore))),
    ...figures,
    element("p", "note", note ?? ""),
  );
}

async function askModel(question, choices) {
  const request = ++latestRequest;
  const [photo] = document.querySelector("#photo-field input").files;
  if (!photo) return show(element("p", "problem", "Choose a photo first."));
  if (!question?.trim()) return show(element("p", "problem", "Type a question first."));
  const form = new FormData();
  Object.entries({ image: photo, question, choices: choices ?? "" }).forEach((field) => form.append(...field));
  show(element("p", "note", "Looking…"));
  try {
    const response = await fetch(new URL("explain", location.origin + location.pathname), { method: "POST", body: form });
    const content = await response.json();
    if (request !== latestRequest) return;
    if (response.ok) showAnswer(content);
    else show(element("p", "problem", content.detail));
  } catch {
    if (request === latestRequest) show(element("p", "problem", "The service did not answer. Try again."));
  }
}

// A new photo takes the old one's answer away. One that the browser cannot draw, such as a scan, shows its name.
document.addEventListener("change", ({ target }) => {
  const field = target.closest("#photo-field");
  if (!field) return;
  latestRequest++;
  show();
  const [photo] = target.files;
  const preview = field.querySelector("img");
  URL.revokeObjectURL(preview.src);
  preview.hidden = true;
  field.querySelector("span").textContent = photo ? photo.name : "Drop a photo here, or click to choose one";
  preview.onload = () => (preview.hidden = false);
  if (photo) preview.src = URL.createObjectURL(photo);
});
