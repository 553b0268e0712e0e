"use strict";
// Corpus text enters the page through textContent only.
const PAGE = 20;
const byId = (id) => document.getElementById(id);
const views = JSON.parse(byId("views").textContent);
const view = () => views[byId("corpus").selectedIndex];
let matches = [];
let shown = 0;

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function wordsOf(side, index, layer) {
  const tags = side.tags[layer];
  let end = 0;
  return side.words[index].split(" ").filter(Boolean).map((text, position) => {
    const start = side.starts[index][position] ?? end;
    end = start + [...text].length;
    return { text, span: `${start}:${end}`, tag: tags?.names[tags.codes[index][position]], fault: "" };
  });
}

function compare(index) {
  const layer = byId("layer").value;
  const chosen = byId("system").selectedIndex;
  const gold = wordsOf(view().gold, index, layer);
  const goldBySpan = new Map(gold.map((word) => [word.span, word]));
  const systems = view().systems.filter((_, at) => !chosen || at === chosen - 1).map((system) => {
    const words = wordsOf(system, index, layer);
    const spans = new Set(words.map((word) => word.span));
    for (const word of gold) if (!spans.has(word.span)) word.fault = "missed";
    for (const word of words) {
      const partner = goldBySpan.get(word.span);
      if (!partner) word.fault = "cut";
      else if (word.tag !== undefined && word.tag !== partner.tag) word.fault = "mistagged";
    }
    return { name: system.name, words };
  });
  return [{ name: `gold, ${view().place} ${view().numbers[index]}`, words: gold }, ...systems];
}

function systemsDisagree(index) {
  const layer = byId("layer").value;
  const differ = (values) => new Set(values).size > 1;
  const tagging = view().systems.filter((system) => layer in system.tags);
  return differ(view().systems.map((system) => system.words[index]))
    || differ(tagging.map((system) => wordsOf(system, index, layer).map((word) => word.tag).join(" ")));
}

function isWanted(index) {
  const words = compare(index).flatMap((line) => line.words);
  const query = byId("find").value.replace(/\s/g, "");
  const text = view().gold.words[index].replaceAll(" ", "");
  if (!text.includes(query) && !words.some((word) => word.tag === query)) return false;
  const has = (...faults) => words.some((word) => faults.includes(word.fault));
  switch (byId("show").value) {
    case "errors": return has("cut", "missed", "mistagged");
    case "cuts": return has("cut", "missed");
    case "tags": return has("mistagged");
    case "disagree": return systemsDisagree(index);
    default: return true;
  }
}

function showMore() {
  for (const index of matches.slice(shown, shown + PAGE)) {
    const sentence = element("div", "sentence");
    for (const { name, words } of compare(index)) {
      const line = element("div", "words");
      for (const word of words) {
        const chip = line.appendChild(element("span", `word ${word.fault}`, word.text));
        if (word.tag !== undefined) chip.append(element("small", "", word.tag));
      }
      sentence.append(element("div", "who", name), line);
    }
    byId("list").append(sentence);
  }
  shown += PAGE;
  byId("more").hidden = shown >= matches.length;
}

function filter() {
  const kept = view().numbers.length;
  matches = [...view().numbers.keys()].filter(isWanted);
  const sample = kept < view().total ? `, a sample of all ${view().total} that prefers those with errors` : "";
  byId("count").textContent = `${matches.length} of ${kept} sentences${sample}`;
  byId("list").replaceChildren();
  shown = 0;
  showMore();
}

function chooseCorpus() {
  const layers = Object.keys(view().gold.tags).map((layer) => new Option(layer.toUpperCase(), layer));
  byId("layer").replaceChildren(...layers, new Option("none", "none"));
  byId("system").replaceChildren(new Option("all"), ...view().systems.map((system) => new Option(system.name)));
  filter();
}

byId("corpus").addEventListener("input", chooseCorpus);
for (const id of ["system", "layer", "show", "find"]) byId(id).addEventListener("input", filter);
byId("more").addEventListener("click", showMore);
chooseCorpus();
