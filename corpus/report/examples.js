// Real documents, as the corpus report shows them. A URL is text, and never a link.

const MAX_EXAMPLES = 12;

/** Formats `value` and `threshold` with the fewest digits that distinguish them. */
function formatDistinct(value, threshold) {
  const rounded = (number, digits) =>
    Number.isInteger(number) ? formatInteger(number) : String(Number(number.toPrecision(digits)));
  let digits = 3;
  while (digits < 9 && value !== threshold && rounded(value, digits) === rounded(threshold, digits)) digits++;
  return [rounded(value, digits), rounded(threshold, digits)];
}

// What each rule measures, by a pattern for its drop reason. The first match applies.
const QUANTITIES = [
  [/^language$/, "language score"],
  [/^quality$/, "quality score"],
  [/^duplicate$/, "similarity"],
  [/^(adult|spam)$/, "classifier score"],
  [/^content_too_few_letters$/, "fraction of characters that are letters"],
  [/^content_(too_few_sentences|teasers|lorem_ipsum)$/, "fraction of words in such lines"],
  [/^content_(repetition|random_words)$/, "fraction of characters that repeat"],
  [/^content_keyword_stuffing$/, "fraction of characters in the commonest phrase"],
  [/^content_too_few_function_words$/, "fraction of function words"],
  [/_too_(few|many)_words$/, "word count"],
  [/_(short|long)_words$/, "mean word length"],
  [/_too_few_alphabetic_words$/, "fraction of words with a letter"],
  [/_too_few_stop_words$/, "stop word count"],
  [/_too_few_sentences$/, "sentence count"],
  [/_too_few_end_marks$/, "fraction of lines that end a sentence"],
  [/_too_many_lines$/, "line breaks per word"],
  [/_hashes$/, "hash signs per word"],
  [/_ellipses$/, "ellipses per word"],
  [/_duplicate_lines$/, "fraction of lines that repeat"],
  [/_(bullet|ellipsis|short)_lines$/, "fraction of such lines"],
  [/_duplicate_line_characters$/, "fraction of characters in repeated lines"],
  [/_top_\d+_gram$/, "fraction of characters in the commonest n-gram"],
  [/_duplicate_\d+_gram$/, "fraction of characters in repeated n-grams"],
  [/_(lorem_ipsum|curly_bracket|matches)$/, "match count"],
  [/_match_rate$/, "matches per word"],
  [/^garbled_characters$/, "encoding errors per character"],
  [/^garbled_rare_han$/, "fraction of rare Han characters"],
];

/** Which side of its threshold a dropped document's value lies on. */
function describeComparison(reason, value, threshold) {
  if (reason === "duplicate") return "reaches the threshold of";
  return value < threshold ? "is below the minimum of" : "is above the maximum of";
}

function describeLanguage({ language, language_score: score }) {
  const languages = ["identified as ", el("b", language), score != null && ` with score ${formatTwoDecimals(score)}`];
  return el("p.measurement", el("span", languages, ", which is not among the recipe's languages"));
}

function renderMeasurement({ reason, value, threshold }) {
  if (value == null) return null;
  const quantity = `${QUANTITIES.find(([pattern]) => pattern.test(reason))?.[1] ?? "measured"} `;
  if (threshold == null) return el("p.measurement", el("span", quantity, el("b", formatDistinct(value, value)[0])));
  const [valueText, thresholdText] = formatDistinct(value, threshold);
  const comparison = describeComparison(reason, value, threshold);
  const scale = 1.15 * Math.max(value, threshold) || 1;
  const gauge = el("span.gauge", renderMeter(value / scale, "--warning"), el("span.tick"));
  gauge.lastChild.style.left = `${(100 * threshold) / scale}%`;
  return el(
    "p.measurement",
    gauge,
    el("span", quantity, el("b", valueText), ` ${comparison} `, el("b", thresholdText)),
  );
}

const renderUrl = (example) => el("p.address", example.url || example.file);

function renderProvenance(example) {
  const position = `${example.file}, offset ${formatInteger(example.offset)}`;
  const fields = [example.source, example.language, example.bytes > 0 && formatBytes(example.bytes), position];
  return el(
    "p.provenance",
    fields.filter(Boolean).map((field) => [el("bdi", field), " · "]),
    el("code", example.id),
  );
}

const renderText = (example, content) =>
  withProperties(el("div.passage", content), { dir: "auto", lang: example.language ?? "", tabIndex: 0 });

/** Renders one example. `remark` replaces the measurement of a dropped document. */
function renderExample(example, remark = renderMeasurement(example)) {
  return el(
    "article.example",
    renderUrl(example),
    remark,
    /^language(_precheck)?$/.test(example.reason) && example.value == null && describeLanguage(example),
    example.detail && el("p.measurement", example.detail),
    example.benchmark && el("p.measurement", "matched", el("b", example.benchmark)),
    example.text && renderText(example, [example.text, example.truncated && " …"]),
    renderProvenance(example),
  );
}

/** Interleaves `lists`, which has the examples of each source. */
function renderExamples(lists, remark = renderMeasurement) {
  const interleaved = lists
    .flatMap((list) => list.map((example, index) => ({ example, index })))
    .sort((a, b) => a.index - b.index);
  const views = interleaved.slice(0, MAX_EXAMPLES).map(({ example }) => renderExample(example, remark(example)));
  return views.length ? el("div.examples", views) : renderNote("No example is stored.");
}

/** A line of a list, which opens to show examples. */
const renderRow = (name, bar, figures, content) =>
  renderDisclosure([el("span.name", name), bar, figures.map((figure) => el("span.number", figure))], content);

const renderRowHeader = (name, ...figures) =>
  el(
    "div.row-header",
    el("span.name", name),
    figures.map((figure) => el("span.number", figure)),
  );

function openRow(details) {
  if (!details) return;
  if (!details.open) details.firstChild.click();
  details.scrollIntoView();
}
