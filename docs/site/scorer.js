// Sphinx's search weights, but with the manual first, and solutions and single attributes last.
var Scorer = {
  score: ([page, , , , score]) => {
    if (page.startsWith("docs/")) return score + 6;
    if (page.startsWith("vignettes/solutions/") || page === "CHANGELOG") return score - 10;
    if (page.startsWith("reference/results/")) return score - 10;
    return score;
  },
  objNameMatch: 11,
  objPartialMatch: 0,
  objPrio: { 0: 15, 1: 5, 2: -5 },
  objPrioDefault: 0,
  title: 15,
  partialTitle: 7,
  term: 5,
  partialTerm: 2,
};
