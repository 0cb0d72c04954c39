"""Tables as floats that fit a two-column paper. They need booktabs and graphicx."""

from collections.abc import Iterator, Sequence
from functools import cache
from math import ceil

from uqjobs.analysis.tables.table import Cell, Table, TableColumn
from uqjobs.analysis.text.escaping import latex, printable
from uqjobs.analysis.text.wrapping import wrap_apart

# Lengths are in points, in Computer Modern at \footnotesize. The Times of most templates is narrower.
COLUMN_WIDTH = 235
TEXT_WIDTH = 550  # templates have 469 to 516, so the type of the widest table shrinks from 8 points to about 7
GAP, ROOMY_GAP = 5, 10  # between columns
ROOMY_WIDTH = 450
NAME_WIDTH = 110
HEADING_WIDTH = 40
ERROR_SIZE = 0.94  # of \scriptsize
MOST_LINES = 42  # of a float, which leaves a page room for its caption

PREAMBLE = "% Written by uqjobs. It needs \\usepackage{booktabs,graphicx}.\n"
# The kernel lets \@nodocument be \relax once a document has begun.
_ALONE_OR_INPUT = r"""% Compile this file as it is, or \input it in a paper.
\expandafter\ifx\csname @nodocument\endcsname\relax
  \def\uqjobsend{}
\else
  \documentclass{article}
  \usepackage[margin=2cm]{geometry}
  \usepackage{booktabs,graphicx}
  \def\uqjobsend{\end{document}}
  \begin{document}
\fi
"""
_WITHOUT_GRAPHICX = "\\providecommand{\\resizebox}[3]{#3}\n"
_MOST_WAITING = 16  # floats; LaTeX gives up when it holds too many


def latex_table(table: Table) -> str:
    return PREAMBLE + _joined(list(_floats(table)))


def latex_document(tables: Sequence[Table]) -> str:
    floats = [each for table in tables for each in _floats(table)]
    return f"{PREAMBLE}{_ALONE_OR_INPUT}{_WITHOUT_GRAPHICX}\n{_joined(floats)}\n\\uqjobsend\n"


def _joined(floats: list[str]) -> str:
    return "\n".join(
        ("\\clearpage\n" if place and place % _MOST_WAITING == 0 else "") + text for place, text in enumerate(floats)
    )


class _Column:
    """A column with its texts broken into lines."""

    def __init__(self, column: TableColumn, heading: str) -> None:
        self.side = "r" if column.numeric else "l"
        if column.numeric:
            self.cells = [[_number(cell)] for cell in column.cells]
            widest = max(map(_number_width, column.cells), default=0)
        else:
            lines = wrap_apart((printable(cell.text) for cell in column.cells), NAME_WIDTH, _width, 8)
            self.cells = [[_bold(latex(line), cell) for line in lines[printable(cell.text)]] for cell in column.cells]
            widest = max((_width(line) for each in lines.values() for line in each), default=0)
        longest_word = min(max(map(_width, heading.split()), default=0), NAME_WIDTH / 1.5)
        [lines_on_top] = wrap_apart([printable(heading)], max(widest, longest_word, HEADING_WIDTH), _width, 8).values()
        self.heading = list(map(latex, lines_on_top))
        self.width = max(widest, *map(_width, lines_on_top)) + GAP


def _floats(table: Table) -> Iterator[str]:
    """A table that is too wide continues below itself, and one that is too long in another float."""
    columns = [_Column(column, table.heading(column)) for column in table.columns]
    blocks = [[columns[at] for at in block] for block in table.blocks([each.width for each in columns], TEXT_WIDTH)]
    wide = max(sum(column.width for column in block) for block in blocks) > COLUMN_WIDTH
    roomy = max(sum(column.width + ROOMY_GAP - GAP for column in block) for block in blocks)
    gap = ROOMY_GAP if roomy <= (ROOMY_WIDTH if wide else COLUMN_WIDTH) else GAP
    environment = "table*" if wide else "table"
    floats: list[list[str]] = [[]]
    used = 0
    for lines, tabular in (part for block in blocks for part in _tabulars(block, table.rules)):
        if used + lines > MOST_LINES and floats[-1]:
            floats, used = [*floats, []], 0
        floats[-1].append(tabular)
        used += lines
    for place, tabulars in enumerate(floats, start=1):
        caption = f"{table.title} (continued)." if place > 1 else f"{table.title}. {table.note} {table.key}".strip()
        body = "\n\\par\\medskip\n".join(tabulars)
        yield (
            f"\\begin{{{environment}}}[!{'tp' if wide else 'htbp'}]\n"
            f"\\caption{{{latex(caption)}}}\n\\label{{{table.label}{f':{place}' * (place > 1)}}}\n"
            f"\\smallskip\\centering\\footnotesize\\setlength{{\\tabcolsep}}{{{gap / 2:g}pt}}\n"
            f"{body}\n\\end{{{environment}}}\n"
        )


def _tabulars(columns: list[_Column], rules: set[int]) -> Iterator[tuple[int, str]]:
    """Each with its height in lines."""
    rows = list(zip(*(column.cells for column in columns), strict=True))
    heights = [max(map(len, row)) for row in rows]
    head = 2 + max(len(column.heading) for column in columns)
    share = sum(heights) / ceil(sum(heights) / (MOST_LINES - head)) if rows else 0
    start = 0
    while start < len(rows):
        end, lines = start, 0
        while end < len(rows) and lines < share:
            end, lines = end + 1, lines + heights[end]
        body = "".join(
            "\\midrule\n" * (at == start or at in rules) + _row(rows[at], columns, "t") for at in range(start, end)
        )
        yield (
            head + lines,
            "\\resizebox{\\ifdim\\width>\\linewidth\\linewidth\\else\\width\\fi}{!}{%\n"
            f"\\begin{{tabular}}{{@{{}}{''.join(column.side for column in columns)}@{{}}}}\n\\toprule\n"
            f"{_row([column.heading for column in columns], columns, 'b')}{body}\\bottomrule\n\\end{{tabular}}}}",
        )
        start = end


def _row(cells: Sequence[list[str]], columns: list[_Column], align: str) -> str:
    texts = [
        f"\\begin{{tabular}}[{align}]{{@{{}}{column.side}@{{}}}}{r'\\ '.join(lines)}\\end{{tabular}}"
        if len(lines) > 1
        else lines[0]
        for lines, column in zip(cells, columns, strict=True)
    ]
    return " & ".join(texts) + " \\\\\n"


def _number(cell: Cell) -> str:
    value, sign, error = cell.text.partition(" ± ")
    return _bold(latex(value), cell) + (f"{{\\scriptsize$\\pm${latex(error)}}}" if sign else "")


def _bold(text: str, cell: Cell) -> str:
    """In the bold that is no wider than the regular type, which keeps digits under each other."""
    return f"{{\\fontseries{{b}}\\selectfont\\boldmath {text}}}" if cell.bold else text


def _number_width(cell: Cell) -> float:
    value, sign, error = cell.text.partition(" ± ")
    return _width(value) + ERROR_SIZE * _width(sign.strip() + error)


def _width(text: str) -> float:
    return sum(map(_character_width, text))


@cache
def _character_width(character: str) -> float:
    if character in " .,:;'!|[]()ijlft-":
        return 2.8
    if character.isupper() or character in "mw%&#@+=<>±−×÷∞…":
        return 6.6
    return 36 if latex(character).startswith("(U+") else 4.25
