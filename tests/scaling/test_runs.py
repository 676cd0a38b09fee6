import pytest

from podwright.base.errors import InputError
from podwright.scaling.runs import LossRecord, read_runs


@pytest.fixture
def read(tmp_path):
    def from_text(text):
        (tmp_path / "runs.csv").write_text(text)
        return read_runs(tmp_path / "runs.csv")

    return from_text


@pytest.mark.parametrize(
    "text",
    [
        "params,tokens,loss\n1.5e9,2e12,2.5",
        "N,D,Val loss\n1.5B,2T,2.5",
        'Parameters,Training tokens,Loss\n"1,500M",2000 b,2.5',
        "params;tokens;loss\n1,5B;2T;2,5",
        "Params (B),Tokens (billions),final_loss\n1.5,2000,2.5",
        "params,d,tokens,loss\n1.5B,2048,2T,2.5",
    ],
)
def test_spellings_of_one_run(read, text):
    assert read(text).by_source == {None: (LossRecord(2, 1.5e9, 2e12, 2.5),)}


def test_sources_group_in_any_case_and_a_missing_loss_is_listed(read):
    table = read("source,params,tokens,loss,lr\nC4,1B,2B,3\nc4,2B,2B,2\nweb,1B,2B,3\nweb,2B,2B,nan")
    assert {name: len(runs) for name, runs in table.by_source.items()} == {"C4": 2, "web": 1}
    assert (table.rows_without_loss, table.unread_columns) == ((5,), ("lr",))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("params,tokns,loss\n1B,2B,3", "no column tokens. Is it tokns?"),
        ("params,tokens,val_loss,eval_loss\n1B,2B,3,3", "both val_loss and eval_loss"),
        ("params,tokens,loss\n70,2B,3", "row 2, column params: '70' is 70"),
        ("params,tokens,loss\n1B,,3", "row 2, column tokens: it is empty"),
        ("params,tokens,loss\n1B,2B,-3", "column loss"),
        ("params,tokens,loss\n1,000,000,2B,3", "more cells"),
        ("params,tokens,loss,source\n1B,2B,3,a\n1B,2B,3,", "row 3, column source"),
        ("params,tokens,loss\n", "no run"),
        ("params,tokens,loss\n" + "1B,2B,3\n" * 2001, "limit is 2,000"),
    ],
    ids=lambda value: value[:40],
)
def test_faults_are_named(read, text, words):
    with pytest.raises(InputError, match=words):
        read(text)
