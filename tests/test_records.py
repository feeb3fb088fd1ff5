"""bearings.csv and work orders."""

import numpy as np
import pandas as pd
import pytest

from rulnb import InputError, Run
from rulnb.data.account import Account
from rulnb.data.events import Work, work_of
from rulnb.data.options import Options
from rulnb.data.records import Records, Whose

DAYS = pd.date_range("2025-01-01", periods=40)
TWO_LIVES = np.r_[np.ones(15), np.geomspace(1, 6, 5), np.ones(20)]  # the last of the old is on 20 January


def run_of(name="pump", times=DAYS, rms=TWO_LIVES):
    return Run.from_table(pd.DataFrame({"time": times, "rms": rms}), name=name)


def read(folder, facts=None, events=None, run=None, machine="", **options):
    """The lives of one bearing, the options for it, and the account."""
    run = run_of() if run is None else run
    if facts is not None:
        (folder / "bearings.csv").write_text(facts)
    if events is not None:
        (folder / "orders.csv").write_text(events)
    account = Account()
    records = Records(Options(**options), account, None if events is None else folder / "orders.csv")
    whose = Whose(run.name, machine, folder=folder, root=folder)
    lives = records.lives(run, whose)
    records.close()
    return lives, records.options_for(whose), account


def story(lives):
    return [(len(life), life.failed, life.ended) for life in lives]


def test_extra_columns_and_rows_are_listed(tmp_path):
    facts = "bearing,start_age_h,location\npump,5000,hall 2\nfan,1,roof\n"
    (life,), _, account = read(tmp_path, facts)
    assert life.age_h[0] == 5000
    assert account.tables()["columns"]["read as"].tolist()[1:] == ["start_age_h", "not used"]
    assert account.tables()["rows"].to_numpy().tolist() == [["bearings.csv", 1, "match no bearing", "fan"]]


@pytest.mark.parametrize("column", ["faild", "rmp", "start_age", "dangr", "speed (Hz)"])
def test_a_near_miss_is_a_question(tmp_path, column):
    with pytest.raises(InputError, match=column[:5]):
        read(tmp_path, f"bearing,{column}\npump,1\n")


@pytest.mark.parametrize(
    ("facts", "options"),
    [
        ("bearing;rpm;fs;start_age_h;alert\npump;1.480;25.600;5.000;4,5\n", {}),
        ('bearing,rpm,fs,start_age_h,alert\npump,"1,480","25,600","5,000",4.5\n', {}),
        ("bearing;rpm;fs;start_age_h;alert\npump;1'480;25\u202f600;5 000;4.500\n", {}),
        ("bearing;rpm;fs;start_age_h;alert\npump;1.480;25.600;5.000;4,500\n", {"decimal": ","}),
        ("bearing,rpm,fs,start_age_h,alert\npump,1480.000,25600.000,5000.000,4.500\n", {}),
    ],
)
def test_thousands_marks(tmp_path, facts, options):
    (life,), own, _ = read(tmp_path, facts, **options)
    assert (life.rig.shaft_hz * 60, own.fs, life.age_h[0], life.limits.alert) == (1480, 25_600, 5000, 4.5)


@pytest.mark.parametrize("facts", ["bearing,rpm\npump,1.480\n", "bearing;start_age_h\npump;5,000\n"])
def test_a_mark_that_nothing_explains_is_a_question(tmp_path, facts):
    with pytest.raises(InputError, match="`decimal"):
        read(tmp_path, facts)


def test_a_number_split_by_its_comma_is_refused(tmp_path):
    with pytest.raises(InputError, match="quotes"):
        read(tmp_path, "bearing,rpm\npump,1,480\n")


@pytest.mark.parametrize(
    "row", ["bearing,rpm\nP-101 DE,600", "bearing,rpm\np101/de,600", "Asset,Point,rpm\nP 101,DE,600"]
)
def test_names_match_however_they_are_typed(tmp_path, row):
    (life,), _, _ = read(tmp_path, row, run=run_of("P-101/DE"), machine="P-101")
    assert life.rig.shaft_hz == 10


def test_a_mark_between_digits_counts(tmp_path):
    (life,), _, _ = read(tmp_path, "bearing,rpm\n11,600\n1-1,1200\n", run=run_of("1_1"))
    assert life.rig.shaft_hz == 20


def test_a_point_outranks_its_machine_cell_by_cell(tmp_path):
    facts = "machine,point,rpm,alert\nP-101,DE,,2\nP-101,,600,4\nP-102,DE,1200,9\n"
    (life,), _, _ = read(tmp_path, facts, run=run_of("P-101/DE"), machine="P-101")
    assert (life.rig.shaft_hz, life.limits.alert) == (10, 2)


def test_limits_of_a_level_in_decibels(tmp_path):
    plain = run_of()
    run = Run("pump", plain.log, table=plain.table, written_units={"ch1_rms": "dB"})
    (life,), _, _ = read(tmp_path, "bearing,alert,danger\npump,-20,40\n", run=run)
    assert (life.limits.alert, life.limits.danger) == pytest.approx((0.1, 100))


@pytest.mark.parametrize(
    ("work", "kinds"),
    [
        (Work.FAILURE, ["BRG-FAIL", "Failure", "break down", "Seized", "bearing failed, replaced"]),
        (Work.REPLACEMENT, ["replace", "Change", "planned", "Preventive replacement", "replaced before failure"]),
        (Work.REPLACEMENT, ["Inspect and replace bearing", "seal & bearing replaced", "no failure"]),
        (Work.OTHER, ["LUBE", "Planned inspection", "alignment", "oil change", "change bearing oil", "Regreased"]),
        (Work.OTHER, ["SEAL-FAIL", "sensor replaced", "inspection, no failure"]),
    ],
)
def test_kinds_of_work(work, kinds):
    assert [work_of({"kind": kind}) for kind in kinds] == [work] * len(kinds)


@pytest.mark.parametrize(
    ("statuses", "work"),
    [
        (["WAPPR", "APPR", "WMATL", "REL PRC", "CRTD", "offen", "In progress", "storniert", "Not done"], Work.OTHER),
        (["", "Closed", "COMP", "REL CNF TECO", "TABG", "erledigt"], Work.REPLACEMENT),
    ],
)
def test_only_work_that_was_done_ends_a_life(statuses, work):
    assert {work_of({"description": "Replace bearing", "status": status}) for status in statuses} == {work}


@pytest.mark.parametrize("role", ["description", "comment"])
def test_words_decide_where_there_is_no_kind(role):
    upkeep = ["Ölwechsel", "Filterwechsel", "Greased bearings", "Recommend bearing replacement at next stop"]
    assert {work_of({role: words}) for words in upkeep} == {Work.OTHER}
    assert {work_of({role: words}) for words in ["Lagerwechsel", "Replaced as recommended"]} == {Work.REPLACEMENT}


@pytest.mark.parametrize("order", [{"status": "Z4"}, {"description": "Needs replacing"}, {"comment": "Vidange"}])
def test_an_unknown_status_or_description_is_a_question(order):
    with pytest.raises(InputError, match="`events`"):
        work_of(order)


def test_german_orders_are_read_and_missing_columns_are_named(tmp_path):
    events = "Maschine,Kurztext,Auftragsart,Istende,Systemstatus\npump,Lagerschaden,PM01,20.01.2025,TABG\n"
    lives, _, _ = read(tmp_path, events=events)
    assert story(lives) == [(20, True, True), (20, False, False)]
    with pytest.raises(InputError, match="a column bearing or asset"):
        read(tmp_path, events="Objet,Jour\npump,20.01.2025\n")


@pytest.mark.parametrize("kind", ["PM", "repair", "X17", "", "failed inspection", "bearing seal replaced"])
def test_a_kind_that_cannot_be_told_is_a_question(kind):
    with pytest.raises(InputError, match="`events`"):
        work_of({"kind": kind})


@pytest.mark.parametrize(
    ("events", "failed"),
    [
        ("Work Order,Asset,Date,Failure Code\n1,PUMP,2025-01-20,BRG-FAIL\n2,fan,2025-01-03,X17\n", True),
        ("bearing;date\npump;21/01/2025\n", False),
        ("Export\n\nEquipment,Completed,Type\npump,2025-01-05,Lubrication\npump,2025-01-21,Replace\n", False),
        ("asset,date,kind\npump,2025-01-20,failure\npump,2025-01-20,failure\npump,2025-01-22,replace\n", True),
        ("asset,date,kind\npump,2024-03-01,failure\npump,2025-01-20,change\n", False),
        ("asset,date,failed,status\npump,2025-01-08,no,Cancelled\npump,2025-01-20,yes,Closed\n", True),
        ("asset,date,type,description\npump,2025-01-08,PM,greased\npump,2025-01-20,CM,bearing seized\n", True),
    ],
)
def test_work_orders_end_a_life_once(tmp_path, events, failed):
    lives, _, _ = read(tmp_path, events=events)
    assert story(lives) == [(20, failed, True), (20, False, False)]
    assert [life.name for life in lives] == ["pump#1", "pump#2"]


def test_an_order_and_bearings_csv_may_tell_of_one_job(tmp_path):
    facts = "bearing,replaced\npump,2025-01-21|2025-02-01\n"
    lives, _, _ = read(tmp_path, facts, "asset,date,kind\npump,2025-01-20,seized\n")
    assert story(lives) == [(20, True, True), (11, False, True), (9, False, False)]


@pytest.mark.parametrize(("date", "failed"), [("2025-02-11", True), ("2025-06-01", False)])
def test_only_a_failure_soon_after_the_last_reading_is_its_failure(tmp_path, date, failed):
    lives, _, _ = read(tmp_path, events=f"asset,date,kind\npump,{date},failure\n")
    assert story(lives) == [(40, failed, True)]


def test_day_and_month_are_settled_for_the_whole_file(tmp_path):
    lives, _, _ = read(tmp_path, events="asset,date\npump,01/02/2025\nfan,25/01/2025\n")
    assert len(lives[0]) == 31
    with pytest.raises(InputError, match="`dates"):
        read(tmp_path, events="asset,date\npump,01/02/2025\n")


@pytest.mark.parametrize(
    ("day", "date", "old_count"),
    [
        ([5, 6, 1, 1], "2025-01-06", 22),
        ([1, 1, 1, 1], "2025-01-06", 20),
        ([5, 5, 6, 6], "2025-01-06", 24),
        ([5, 30, 1, 1], "2025-01-06", 22),
        ([6, 0.01, 0.01, 1], "2025-01-06", 23),
        ([5, 6, 1, 1], "2025-01-06 03:00", 21),
    ],
)
def test_a_replacement_is_placed_among_the_readings_of_its_day(tmp_path, day, date, old_count):
    rms = np.r_[np.ones(15), np.geomspace(1, 5, 5), day, np.ones(16)]
    run = run_of(times=pd.date_range("2025-01-01", periods=40, freq="6h"), rms=rms)
    (old, new), _, _ = read(tmp_path, f"bearing,replaced\npump,{date}\n", run=run)
    assert (len(old), new.age_h[0]) == (old_count, 0)


def test_a_replacement_among_waveforms(tmp_path):
    samples = np.random.default_rng(0).normal(size=(40, 256)) * TWO_LIVES[:, None]
    run = Run.from_waveforms(samples, 1000, times=DAYS, name="pump")
    lives, _, _ = read(tmp_path, "bearing,replaced\npump,2025-01-20\n", run=run)
    assert len(lives[0]) == 20


def test_a_time_in_another_zone_is_moved_to_that_of_the_data(tmp_path):
    plain = run_of()
    run = Run("pump", plain.log.assign(utc_offset_h=10.0), table=plain.table)
    lives, _, _ = read(tmp_path, events="asset,date\npump,2025-01-09T20:00Z\n", run=run)
    assert len(lives[0]) == 10
