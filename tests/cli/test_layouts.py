"""Every layout of the same trial gives its counts: 30 of 200 for A, and 10 of 100 for B."""

import pytest

from bayesbandits.cli.logs.columns import LogFile
from bayesbandits.cli.logs.tables import read_plain

pytestmark = pytest.mark.filterwarnings("ignore:.*(skipped as|is read as how many)")

ADS = "Day,Variant,Impressions,Clicks\n"
DAYS = "Mon,A,120,20\nMon,B,60,7\nTue,A,80,10\nTue,B,40,3\n"
TALLY = "A,1,30\nA,0,170\nB,1,10\nB,0,90\n"
COINS = "import bayesbandits as bb\nmodel = bb.bernoulli_model(['A', 'B'])"


def assert_counts(answer, labels="AB"):
    assert isinstance(answer, dict), answer
    assert {arm["arm"]: arm["pulls"] for arm in answer["arms"]} == dict(
        zip(labels, [200, 100], strict=True)
    )
    means = [arm["mean"] for arm in answer["arms"]]
    assert means == pytest.approx([31 / 202, 11 / 102], abs=0.001)


@pytest.mark.parametrize(
    ("text", "mention"),
    [
        (ADS + DAYS + "Total,,300,40", "a total: row 6 ('Total')"),
        (ADS + DAYS + ",Grand total,300,40", "a total"),
        (ADS + DAYS + "Total: Search,--,250,31\nTotal: Account,--,900,77", "row 7"),
        (ADS + ",,300,40\n" + DAYS, "a total: row 2"),
        (ADS + "Gesamt,,300,40\n" + DAYS, "a total: row 2"),
        (ADS + DAYS + "Total,A,200,30\nTotal,B,100,10", "a total"),
        (ADS + DAYS.replace("Tue,A", "Mon Total,,180,27\nTue,A") + "Tue Total,,120,13", "row 4"),
        (ADS + DAYS + "Total,,300,--\n\nSource: Ads, by Ann, 3 March, 9:00, draft, v2", "a note"),
        (ADS + DAYS + ",Figures may be revised", "a note: row 6"),
        (ADS + ",,(count),(count)\n" + DAYS, "a note: row 2"),
        (ADS + DAYS.replace("Tue,A", ADS + "Tue,A"), ""),
        (ADS + DAYS.replace("Tue,B", "Tue,\u200bB\u00a0"), ""),
        (ADS.replace("Day", "Product") + DAYS.replace("Mon", "Colgate Total"), ""),
        ("Variant, impressions, clicks\n" + ADS + DAYS, ""),
        ("Impressions,Clicks\n300,40\n\n" + ADS + DAYS, ""),
        ("Variant,Impressions,Clicks,Frequency\nA,200,30,2\nB,100,10,3", ""),
        ("Variant,Outcome,Frequency\n" + TALLY, "'Frequency' is read as how many"),
        ("Variant,Outcome,Visitors\n" + TALLY, "'Visitors' is read as how many"),
        ("Variant,Outcome,n\n" + TALLY + "Total,,300", "row 6 ('Total')"),
        (
            "Day,arm,outcome,Users\n1,A,1,9\n1,A,0,70\n2,A,1,21\n2,A,0,100\n1,B,1,10\n1,B,0,90",
            "Users",
        ),
    ],
)
def test_a_layout_is_read_and_what_is_skipped_is_mentioned(tmp_path, recwarn, text, mention):
    (tmp_path / "log.csv").write_text(text, "utf-8")
    table = read_plain(LogFile(tmp_path / "log.csv", {}))
    repeats = table.get("count", 1)
    sums = table.assign(n=table.get("trials", 1) * repeats, k=table["outcome"] * repeats)
    assert sums.groupby("arm")[["n", "k"]].sum().to_numpy().tolist() == [[200, 30], [100, 10]]
    said = " ".join(str(warning.message) for warning in recwarn)
    assert mention in said if mention else not said


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("Variant,Outcome,Anzahl\n" + TALLY, "--count Anzahl"),
        ("Variant,Outcome,Frequency\n" + TALLY.replace("170", "100\nA,0,70"), "--count Frequency"),
        ("Variant,Conversions,Visitors\n" + TALLY, "--count Visitors"),
        ("Variant,Count,Conversions\nA,120,20\nB,60,7\nA,80,10\nB,40,3", "--trials Count"),
        (
            "arm,outcome,impressions\n"
            + "A,1,3\n" * 30
            + "A,0,5\n" * 170
            + "B,1,2\nB,0,1\n" * 10
            + "B,0,4\n" * 80,
            "--no-counts",
        ),
        ("red,green\n" + "1,1\n" * 10 + "1,0\n" * 20 + "0,0\n" * 70 + "0,\n" * 100, "--wide"),
    ],
    ids=range(6),
)
def test_a_doubt_stops_and_its_advice_works(run, text, advice):
    assert advice.split()[0] in run(text)
    assert_counts(run(text, *advice.split()), ["red", "green"] if advice == "--wide" else "AB")


def test_a_column_for_each_arm(run):
    rows = ["1,1"] * 10 + ["1,0"] * 20 + ["0,0"] * 70 + ["0,"] * 100 + ["30,10"]
    text = "Row,Ad A,Ad B\n" + "".join(f"{at},{row}\n" for at, row in enumerate(rows))
    assert_counts(run(text.replace("200,30", "Total,30")), ["Ad A", "Ad B"])


def test_frequencies_of_counts_with_a_long_tail(run):
    rows = "A,0,90\nA,1,7\nA,3,2\nA,27,1\nB,0,80\nB,1,15\nB,2,4\nB,7,1"
    arms = run("arm,outcome,visitors\n" + rows)["arms"]
    assert [arm["pulls"] for arm in arms] == [100, 100]
    assert [arm["mean"] for arm in arms] == pytest.approx([0.4, 0.3], abs=0.005)


def test_successes_may_be_booked_on_another_day(run):
    assert_counts(run(ADS + "Mon,A,2,20\nTue,A,198,10\nMon,B,100,4\nTue,B,0,6"))


def test_grouped_counts_tell_the_decimal_mark(run):
    answer = run("Variant;Impressions;Clicks\nA;12.500;1.250\nB;9.000;900")
    assert [arm["mean"] for arm in answer["arms"]] == pytest.approx([0.1, 0.1], abs=0.001)


def test_grouped_frequencies_are_not_taken_for_fractions(run):
    assert run("arm;outcome;frequency\nA;1;120\nA;0;1.880\nB;1;60\nB;0;940")["outcomes"] == 3000


def test_several_files_are_one_log(run):
    monday = ADS + "Mon,A,120,20\nMon,B,60,7\nTotal,,180,27"
    assert_counts(run({"1.csv": monday, "2.csv": "clicks;variant;impressions\n10;A;80\n3;B;40"}))
    by_arm = {"A.csv": "reward,freq\n1,30\n0,170", "B.csv": "reward,freq\n1,10\n0,90"}
    assert_counts(run(by_arm))
    assert_counts(run({"coins.py": COINS} | by_arm))
    other = {"1.csv": monday, "2.csv": monday.replace("Clicks", "Conversions")}
    assert "2.csv: it has Variant, Conversions" in run(other)
    assert "2.csv: row 3" in run({"1.csv": monday, "2.csv": monday.replace("60", "x")})


def test_a_model_file_gets_the_same_reading(run):
    text = "Spring\nVariant,Reward,Visitors\n" + TALLY + "Total,,300\nMade by the ads team"
    assert_counts(run({"coins.py": COINS, "log.csv": text}))


def test_long_ids_are_exact_or_refused(run):
    first = 9_100_000_000_000_000_001
    model = COINS.replace("['A', 'B']", f"[{first}, {first + 1}]")
    text = "arm,reward,count\n" + TALLY.replace("A", str(first)).replace("B", str(first + 1))
    assert_counts(run({"ids.py": model, "log.csv": text}), [first, first + 1])
    assert "rounded id" in run("arm,reward\n9.1E+18,1\n9.1E+18,0")
