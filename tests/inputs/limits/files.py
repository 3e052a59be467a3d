"""Files of events, and SCXML."""

from decimal import Decimal
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from stateflows_es import App, scxml
from stateflows_es.loading.rows import read_rows
from tests.inputs.limits.bench import Do
from tests.inputs.limits.events import nested
from tests.inputs.limits.trial import TAKEN, limit, said_by, said_by_all

JSON_ROW = '{"case": "1", "type": "Do", '


class Weigh(Do):
    share: float = 0
    amount: Decimal = Decimal(0)


def read(text):
    rows = read_rows(BytesIO(text.encode()), instance_column="case", type_column="type", types={"Do": Weigh})
    assert [row.instance for row in rows] == ["1"]


@limit("Row in a file", "more than {n:,} characters")
def row(size):
    """The line's end counts."""
    return said_by_all(
        size,
        lambda size: read("case,type\n" + "1,Do".ljust(size - 1) + "\n"),
        lambda size: read("case,type,text\n" + '1,Do,"'.ljust(size - 2, "\n") + '"\n'),
        lambda size: read(f'{JSON_ROW}"text": ""}}'.ljust(size - 1) + "\n"),
    )


@limit("A row's fields as JSON", "the limit is 1 MiB")
def fields(size):
    read("case,type,text\n1,Do," + "x" * (size - len('{"text":""}')))


@limit("Nesting of JSON in a row", "nested more than {n} levels deep")
def nesting(levels):
    read(JSON_ROW + nested(levels)[1:])


@limit("Number in a CSV cell", "more than {n} characters")
def number(size):
    read("case,type,amount\n1,Do," + "1" * size)


@limit("Exponent of that number", "exponent of more than {n} digits")
def exponent(digits):
    read(f"case,type,share\n1,Do,1e-{10 ** (digits - 1)}")


@limit("Lines up to and with the CSV header", "in the first {n} lines")
def titles(count):
    read("A title\n" * (count - 1) + "case,type\n1,Do")


@limit("Header up to the end of the instance and type columns", "first {n:,} characters")
def header(size):
    read(",case,type".rjust(size, "x") + "\n,1,Do")


def load(content):
    with TemporaryDirectory() as directory:
        (path := Path(directory, "chart.scxml")).write_text(f"<scxml>{content}</scxml>")
        App("bench", [scxml.load(path)])


@limit("[SCXML](scxml.md) file", "larger than 4 MiB", slow=True)
async def scxml_file(size):
    room = size - len("<scxml></scxml>")
    # Mistakes take far more memory than their text.
    targets = " ".join(f"{number:05x}" for number in range(room // 6 - 10))
    assert "cannot be loaded" in await said_by(load, f'<state id="a"><transition target="{targets}"/></state>')
    for length in room, room + 1:
        yield await said_by(load, '<state id="a"/>'.ljust(length))


@limit("SCXML elements", "more than {n:,} elements", slow=True)
def elements(count):
    load("".join(f'<state id="s{number}"/>' for number in range(count - 1)))


@limit("Nesting of SCXML elements", "more than {n} elements deep")
def scxml_nesting(levels):
    load("".join(f'<state id="s{level}">' for level in range(levels - 1)) + "</state>" * (levels - 1))


@limit("Id or event's name in SCXML", "up to {n} characters")
def scxml_names(size):
    return said_by_all(
        size,
        lambda size: load(f'<state id="{"x" * size}"/>'),
        lambda size: load(f'<state id="a"><onentry><raise event="{"x" * size}"/></onentry></state>'),
    )


@limit("Mistakes that are listed for an SCXML file", "{n} listed, and 1 more")
async def mistakes(count):
    said = await said_by(load, '<state id="a"/>' + "<script/>" * count)
    listed = said.count("<script> is not supported")
    return TAKEN if listed == count else f"{listed} listed, {said.splitlines()[-1].strip()}"
