"""Times as people save them."""

import json
from datetime import UTC, date, datetime

import folkrec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from folkrec import InputError
from support import array, write

HEADER = ("user", "item", "tag", "timestamp")
NO_TIME = np.iinfo(np.int64).max
MOMENT = datetime(2009, 4, 13, 17, 30, 5, tzinfo=UTC)
SECONDS = int(MOMENT.timestamp())
MIDNIGHT = SECONDS - SECONDS % 86_400


def seconds_of(source, out, **options):
    """Each post's stored time, or None. One more post is added, since times that are all the same are not kept."""
    other = write(out.parent / "other.csv", [("zed", "a", 1)], ("user", "item", options.get("time_column", "time")))
    folkrec.run(source, out, posts=other, method="popular", quiet=True, **options)
    return [None if own == NO_TIME else own / 1e6 for own in array(out, "tensor/posts/time").tolist()[:-1]]


def timed(folder, *times, header=HEADER):
    return write(folder / "in.csv", [(f"u{k}", "a", "x", time) for k, time in enumerate(times)], header)


def test_every_usual_spelling_of_a_time(tmp_path):
    spellings = {
        **{SECONDS * 10**zeros: SECONDS for zeros in (0, 3, 6, 9)},
        f"{SECONDS}.25": SECONDS + 0.25,
        f" {SECONDS} ": SECONDS,
        "2009-04-13T17:30:05": SECONDS,
        "2009-04-13 17:30:05.5": SECONDS + 0.5,
        "2009-04-13T17:30:05Z": SECONDS,
        "2009-04-13 19:30:05+02:00": SECONDS,
        "2009-04-13T12:00:05-0530": SECONDS,
        "2009-04-13 17:30:05 UTC": SECONDS,
        "2009/04/13 17:30": SECONDS - 5,
        "2009-04-13": MIDNIGHT,
        "20090413": MIDNIGHT,
        "13.04.2009 17:30:05": SECONDS,
        "13/4/09 5:30:05 PM": SECONDS,
        "13-Apr-09": MIDNIGHT,
        "3 April 2009": MIDNIGHT - 10 * 86_400,
        "Apr 3, 2009 5:30 PM": SECONDS - 5 - 10 * 86_400,
        "Mon, 13 Apr 2009 17:30:05 +0000": SECONDS,
    }
    rows = [(f"u{k:02}", "a", "x", text) for k, text in enumerate(spellings)]
    assert seconds_of(write(tmp_path / "mixed.csv", rows, HEADER), tmp_path / "mixed") == list(spellings.values())
    alone = [write(tmp_path / f"{row[0]}.csv", [row], HEADER) for row in rows]  # a uniform column takes a faster route
    assert seconds_of(alone, tmp_path / "alone") == list(spellings.values())


@pytest.mark.parametrize("name", ["Time", "created_at", "Date", "ts"])
def test_a_usual_name_needs_no_option(tmp_path, name):
    assert seconds_of(timed(tmp_path, SECONDS, header=(*HEADER[:3], name)), tmp_path / "s") == [SECONDS]


def test_a_spreadsheets_day_numbers_are_dates_and_a_counter_is_none(tmp_path):
    assert seconds_of(timed(tmp_path, "39916.72922454", 39916), tmp_path / "days") == [SECONDS, MIDNIGHT]
    assert seconds_of(timed(tmp_path, 39916, 39917), tmp_path / "counter") == [39916, 39917]


def test_other_names_and_none(tmp_path):
    source = timed(tmp_path, SECONDS, header=(*HEADER[:3], "wann"))
    assert seconds_of(source, tmp_path / "named", time_column="wann") == [SECONDS]
    with pytest.raises(InputError, match="quand"):
        folkrec.run(source, tmp_path / "wrong", time_column="quand", quiet=True)
    folkrec.run(timed(tmp_path, 1, 2), tmp_path / "none", method="popular", time_column="none", quiet=True)
    assert "tensor/posts/time" not in folkrec.inspect(tmp_path / "none")["arrays"]


def test_typed_columns_and_published_layouts(tmp_path):
    row = {"user": ["u"], "item": ["a"], "tag": ["x"]}
    pq.write_table(
        pa.table(row | {"time": pa.array([MOMENT], pa.timestamp("ms", "Asia/Tokyo"))}), tmp_path / "a.parquet"
    )
    pq.write_table(pa.table(row | {"date": [date(2009, 4, 13)]}), tmp_path / "b.parquet")
    (tmp_path / "c.jsonl").write_text(json.dumps({"user": "u", "item": "a", "tag": "x", "time": SECONDS}))
    (tmp_path / "tags.dat").write_text(f"15::4973::excellent!::{SECONDS}\n")
    (tmp_path / "hetrec.dat").write_text("userID\tartistID\ttagID\tday\tmonth\tyear\r\n2\t52\t13\t13\t4\t2009\r\n")
    frame = pd.DataFrame(row | {"timestamp": pd.to_datetime([MOMENT.replace(tzinfo=None)])})
    sources = [frame, *(tmp_path / name for name in ("a.parquet", "c.jsonl", "tags.dat", "b.parquet", "hetrec.dat"))]
    found = [seconds_of(source, tmp_path / f"store{k}") for k, source in enumerate(sources)]
    assert found == [[SECONDS]] * 4 + [[MIDNIGHT]] * 2


def test_day_or_month_first_is_settled_by_the_whole_file_or_asked(tmp_path, small_blocks):
    march, april = MIDNIGHT - 40 * 86_400, MIDNIGHT - 10 * 86_400
    with pytest.raises(InputError, match=r"(?s)03/04/2009.*date_order='mdy'"):
        seconds_of(timed(tmp_path, "03/04/2009"), tmp_path / "asked")
    assert seconds_of(tmp_path / "in.csv", tmp_path / "dmy", date_order="dmy") == [april]
    assert seconds_of(tmp_path / "in.csv", tmp_path / "mdy", date_order="mdy") == [march]
    settled = seconds_of(timed(tmp_path, *["03/04/2009"] * 300, "04/13/2009"), tmp_path / "settled")
    assert sorted(settled) == [march] * 300 + [MIDNIGHT]


def test_missing_and_absurd_times_lose_no_row_and_are_counted(tmp_path):
    bare = write(tmp_path / "bare.csv", [("v", "a", "x")])
    sources = [timed(tmp_path, SECONDS, "", "soon", 0, "1956-01-01", "9999-12-31", "2009-02-30"), bare]
    found = folkrec.run(sources, tmp_path / "noted", method="popular", quiet=True)
    assert "No usable time in 7 rows" in " ".join(found["notes"])
    assert seconds_of(sources, tmp_path / "s") == [SECONDS, *[None] * 7]
    assert array(tmp_path / "s", "tensor/posts/age").tolist() == [0, *[1] * 7, 0.5]


def test_a_post_has_the_time_of_its_earliest_row_and_a_rank_for_its_age(tmp_path, small_blocks):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(1, [20, 30, 9, 200], (900, 4)), columns=HEADER)
    times = rows.astype({"user": str, "item": str}).groupby(["user", "item"]).timestamp.min().to_numpy()
    assert seconds_of(write(tmp_path / "in.csv", rows.to_numpy(), HEADER), tmp_path / "s") == times.tolist()
    later = (times > times[:, None]).sum(axis=1)
    np.testing.assert_allclose(array(tmp_path / "s", "tensor/posts/age")[:-1], later / (len(times) + 1), atol=1e-6)
