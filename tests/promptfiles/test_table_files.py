import csv
import gzip
import io

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from bench.prompts.prompt import Message, Prompt

TEXTS = ["NA", "007", 'Café, "x"; then\n\n  stop', "text"]
ROWS = [["id", "prompt"], *([str(number), text] for number, text in enumerate(TEXTS))]


def delimited(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


def workbook(**sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(out)
    return out.getvalue()


def parquet(**columns):
    out = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), out)
    return out.getvalue()


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("above", [[], [["Our prompts, March"], []], [["Prompt"]], [["Prompt", ""], ["", ""]]])
def test_delimiters_and_titles(texts, delimiter, above):
    assert texts("a.csv", delimited(above + ROWS, delimiter=delimiter)) == TEXTS


@pytest.mark.parametrize(
    "content",
    [
        'id, " PROMPT "\n1, "a, b"\n2, c\n',
        "prompt\na, b\n\nc\n",
        'prompt\n"a, b"\nc',
        "sep=;\nid;prompt\n1;a, b\n;\n2;c\n",
        '"Best" of ours\nid,prompt\n1,"a, b"\n2,c\n',
        "```tsv\nprompt\tid\na, b\t1\nc\t2\n```\n",
    ],
)
def test_tables_as_people_type_them(texts, content):
    assert texts("a.csv", content) == ["a, b", "c"]


def test_rows_that_hold_no_prompt_are_counted(read):
    found = read("a.csv", "Title\ncategory,prompt\nx,a\ny,\ncategory,prompt\n,b\n")
    assert found.prompts == (Prompt("a", category="x"), Prompt("b"))
    assert found.skipped == {"above the header": 1, "empty prompt": 1, "repeated header": 1}


def test_excel_unicode_text_is_a_table(texts):
    assert texts("a.txt", delimited(ROWS, delimiter="\t").encode("utf-16")) == TEXTS


def test_a_long_cell_is_read_and_the_csv_limit_restored(texts):
    before = csv.field_size_limit()
    assert texts("a.csv", "id,prompt\n1," + "x" * 300_000) == ["x" * 300_000]
    assert csv.field_size_limit() == before


def test_a_conversation_in_a_cell(read):
    found = read("a.csv", delimited([["id", "messages"], [1, '[{"role": "user", "content": "a"}]']]))
    assert found.prompts == (Prompt("a", (Message("user", "a"),)),)


def test_workbook(texts):
    content = workbook(Notes=[["see the next sheet"]], Data=[["Title"], [], *ROWS, [9, 42]])
    assert texts("a.xlsx", content) == [*TEXTS, "42"]
    assert texts("a.xlsx.gz", gzip.compress(content)) == [*TEXTS, "42"]


def test_two_sheets_of_prompts_need_a_choice(texts):
    content = workbook(One=[["prompt"], ["a"]], Two=[["prompt"], ["b"]])
    with pytest.raises(ValueError, match=r"sheets 'One', 'Two'.*--field"):
        texts("a.xlsx", content)
    assert texts("a.xlsx", content, field="two!prompt") == ["b"]


def test_parquet(read, texts):
    turns = [[{"role": "user", "content": "a"}], None]
    found = read("a.parquet", parquet(id=[1, 2], messages=turns, category=["x", "y"]))
    assert found.prompts == (Prompt("a", (Message("user", "a"),), "x"),)
    assert (found.kind, found.skipped) == ("Parquet (OpenAI chat)", {"empty prompt": 1})
    assert texts("a.parquet", parquet(Text=[text.encode() for text in TEXTS])) == TEXTS


def test_parquet_without_a_prompt_lists_its_columns_of_text(read):
    with pytest.raises(ValueError, match="Found: 'query'"):
        read("a.parquet", parquet(id=[1], query=["a"]))


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_a_file_cut_short(read, name):
    content = workbook(Data=ROWS) if name == "a.xlsx" else parquet(prompt=TEXTS)
    with pytest.raises(ValueError, match=f"{name}: .*damaged"):
        read(name, content[:-30])


def test_settings_as_a_spreadsheet_writes_them(read):
    found = read("a.csv", "Prompt;Temperature;Max Tokens\na;0,7;256.0\nb; 1;1.000\n")
    assert [(prompt.sampling["temperature"], prompt.max_tokens) for prompt in found.prompts] == [(0.7, 256), (1, None)]
    assert found.notes == ("'max_tokens' is not a number, and was left out (1 of 2 records).",)


def test_every_column_of_text_in_parquet_is_used_or_named(read):
    content = parquet(passage=["It leaves at nine."], question=["When?"], vector=[[0.5]], image=[b"\xff \xfe"])
    assert read("a.parquet", content).notes[0].endswith(r"--template '{passage}\n\n{question}' includes it.")
