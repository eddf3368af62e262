// Markdown's blocks, as plain data: CommonMark's, and GitHub's tables. HTML is only text.
// Any prefix of a text parses, since replies are shown as they arrive.

const DEEPEST = 16;
const MOST_COLUMNS = 64;
const MOST_FORMULA_LINES = 64;

const FENCE = /^( {0,3})(?:(`{3,})([^`]*)|(~{3,})(.*))$/s;
const HEADING = /^ {0,3}(#{1,6})(?:[ \t](.*))?$/s;
const UNDERLINE = /^ {0,3}(=+|-+)[ \t]*$/;
const RULE = /^ {0,3}([-*_])(?:[ \t]*\1){2,}[ \t]*$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( {0,3})(?:([-*+])|(\d{1,9})([.)]))( {1,4}(?! )|[ \t]|$)/;
const FORMULA_ENDS = new Map([
  ["$$", "$$"],
  ["\\[", "\\]"],
]);

const isBlank = (line) => !line.trim();
const indentOf = (line) => /^ */.exec(line)[0].length;
const unindented = (line, most) => line.slice(Math.min(most, indentOf(line)));

class Lines {
  at = 0;

  constructor(lines, depth) {
    Object.assign(this, { lines, depth });
  }

  peek = (ahead = 0) => this.lines[this.at + ahead];
  take = () => this.lines[this.at++];

  takeWhile(belongs) {
    const taken = [];
    while (this.peek() !== undefined && belongs(this.peek(), taken)) taken.push(this.take());
    return taken;
  }

  /** Whether this line starts a block even with no blank line before it. */
  interrupts() {
    const line = this.peek();
    const item = ITEM.exec(line);
    const startsList = item && !isBlank(line.slice(item[0].length)) && (item[3] ?? "1") === "1";
    return (
      isBlank(line) ||
      startsList ||
      [FENCE, HEADING, RULE, QUOTE].some((start) => start.test(line)) ||
      formulaEnd(this) !== null ||
      alignments(this) !== null
    );
  }
}

export function parseBlocks(text) {
  return parse(text.split(/\r\n?|\n/), 0).blocks;
}

function parse(source, depth) {
  const lines = new Lines(source, depth);
  const blocks = [];
  let isLoose = false;
  for (;;) {
    const gap = lines.takeWhile(isBlank).length;
    if (lines.peek() === undefined) return { blocks, isLoose };
    isLoose ||= gap > 0 && blocks.length > 0;
    blocks.push(READERS.reduce((block, read) => block || read(lines), null));
  }
}

// Each gives a block and takes its lines, or gives nothing.
const READERS = [indented, fenced, formula, heading, rule, quote, list, table, paragraph];

function indented(lines) {
  const isCode = (line) => /^( {4}|\t)/.test(line);
  if (!isCode(lines.peek())) return null;
  const body = lines.takeWhile((line) => isCode(line) || isBlank(line));
  for (; isBlank(body.at(-1)); body.pop()) lines.at--;
  const text = body.map((line) => line.replace(/^( {1,4}|\t)/, "")).join("\n");
  return { kind: "code", language: "", text };
}

function fenced(lines) {
  const opening = FENCE.exec(lines.peek());
  if (!opening) return null;
  const [, indent, fence, info] = opening.filter((part) => part !== undefined);
  const closing = new RegExp(`^ {0,3}${fence[0]}{${fence.length},}\\s*$`);
  lines.take();
  const body = lines.takeWhile((line) => !closing.test(line));
  lines.take();
  const text = body.map((line) => unindented(line, indent.length)).join("\n");
  return { kind: "code", language: info.trim().split(/\s/)[0], text };
}

/** The closing mark of a formula of several lines that starts at this one, or null. */
function formulaEnd(lines) {
  const line = lines.peek().trim();
  const [end, rest] = [FORMULA_ENDS.get(line.slice(0, 2)), line.slice(2)];
  if (!end || rest.includes(end)) return null;
  if (!rest) return end;
  // With words after it, the mark may be prose, unless the same paragraph closes it.
  for (let ahead = 1; ahead < MOST_FORMULA_LINES && lines.peek(ahead)?.trim(); ahead++) {
    if (lines.peek(ahead).trimEnd().endsWith(end)) return end;
  }
  return null;
}

/** TeX is shown as it was written, which Markdown's escapes would spoil. */
function formula(lines) {
  const end = formulaEnd(lines);
  if (!end) return null;
  const first = lines.take().trim().slice(2).trim();
  const body = lines.takeWhile((line) => !line.includes(end));
  const closing = (lines.take() ?? "").trimEnd();
  const last = closing.endsWith(end) ? closing.slice(0, -2).trimEnd() : closing;
  const text = [first || [], body, last || []].flat().join("\n");
  return { kind: "code", language: "tex", text };
}

function heading(lines) {
  const match = HEADING.exec(lines.peek());
  if (!match) return null;
  lines.take();
  const text = (match[2] ?? "").trim().replace(/(^| )#+$/, "");
  return { kind: "heading", level: match[1].length, text: text.trim() };
}

function rule(lines) {
  return RULE.test(lines.peek()) && lines.take() && { kind: "rule" };
}

/** A paragraph may go on in a line that lacks its container's mark. */
function goesOnLazily(lines, taken) {
  const last = taken.at(-1).replace(QUOTE, "");
  const isProse = !isBlank(last) && ![FENCE, HEADING].some((kind) => kind.test(last.trim()));
  return isProse && !lines.interrupts();
}

function quote(lines) {
  if (lines.depth >= DEEPEST || !QUOTE.test(lines.peek())) return null;
  const body = lines.takeWhile((line, taken) => QUOTE.test(line) || goesOnLazily(lines, taken));
  const inner = body.map((line) => line.replace(QUOTE, ""));
  return { kind: "quote", blocks: parse(inner, lines.depth + 1).blocks };
}

function list(lines) {
  const first = ITEM.exec(lines.peek());
  if (!first || lines.depth >= DEEPEST) return null;
  const mark = (item) => item?.[2] ?? item?.[4];
  const block = { kind: "list", start: first[3] ? Number(first[3]) : null, items: [] };
  for (let item = first; ;) {
    const width = item[0].length + (item[5] ? 0 : 1);
    const opening = lines.take().slice(width);
    const rest = lines.takeWhile(
      (line, taken) =>
        isBlank(line) ||
        indentOf(spaced(line)) >= width ||
        (!ITEM.test(line) && goesOnLazily(lines, taken.length ? taken : [opening])),
    );
    const body = [opening, ...rest.map((line) => unindented(spaced(line), width))];
    const { blocks, isLoose } = parse(body, lines.depth + 1);
    block.items.push(blocks);
    block.isLoose ||= isLoose;
    item = ITEM.exec(lines.peek() ?? "");
    if (mark(item) !== mark(first) || RULE.test(lines.peek())) {
      while (rest.length && isBlank(rest.pop())) lines.at--;
      return block;
    }
    block.isLoose ||= rest.length > 0 && isBlank(rest.at(-1));
  }
}

const spaced = (line) => line.replace(/^\t/, "    ");

function cellsOf(line) {
  const cells = line
    .trim()
    .replace(/^\||(?<!\\)\|$/g, "")
    .split(/(?<!\\)\|/);
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/** Of a table that starts at this line, or null. */
function alignments(lines) {
  if (!lines.peek().includes("|") || !lines.peek(1)?.includes("|")) return null;
  const marks = cellsOf(lines.peek(1)).map((cell) => /^(:?)-+(:?)$/.exec(cell));
  const fits = marks.length === cellsOf(lines.peek()).length && marks.length <= MOST_COLUMNS;
  if (!fits || marks.includes(null)) return null;
  return marks.map(([, left, right]) => (right ? (left ? "center" : "right") : left && "left"));
}

function table(lines) {
  const align = alignments(lines);
  if (!align) return null;
  const head = cellsOf(lines.take());
  lines.take();
  const rows = lines.takeWhile(() => !lines.interrupts()).map(cellsOf);
  return { kind: "table", align, head, rows };
}

function paragraph(lines) {
  const body = lines.takeWhile(
    (line, taken) => !taken.length || !(UNDERLINE.test(line) || lines.interrupts()),
  );
  const text = body.map((line) => line.trim()).join("\n");
  if (!UNDERLINE.test(lines.peek() ?? "")) return { kind: "paragraph", text };
  return { kind: "heading", level: lines.take().includes("=") ? 1 : 2, text };
}
