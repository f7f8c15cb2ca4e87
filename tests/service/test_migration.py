"""An OUT and a spool that the first release wrote: see tests/released/service/README.md."""

import json
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import pydicom
from click.testing import CliRunner

from quietct_actors.cli import main

SITE = Path(__file__).parents[1] / "released" / "service" / "site.tar.xz"


def test_the_first_releases_service_goes_on_and_nothing_is_sent_twice(served, pacs):
    def status(*options):
        answer = CliRunner().invoke(main, ["status", str(served.out), "--json", *options])
        return json.loads(answer.stdout)

    def alerts():
        return sorted(
            (alert["kind"], alert["series_number"]) for alert in served.status()["alerts"]
        )

    with tarfile.open(SITE) as archive:
        archive.extractall(served.folder, filter="data")
    for page in (served.out / ".quietct" / "deliveries").iterdir():
        page.write_text(page.read_text().replace('"begun"', '"colour": 1, "begun"'))
    before = status()
    states = Counter(delivery["state"] for delivery in before["deliveries"])
    assert states == {"delivered": 5, "parked": 1, "waiting": 2, "held": 1}
    assert [alert["kind"] for alert in before["alerts"]].count("stale") == 1
    assert [one["series_number"] for one in status("--accession", "A4")["series"]] == [4]

    rules = f"[destinations.pacs]\naddress = '{pacs.address}'\n[[rules]]\nforward = 'pacs'"
    served.start(rules).at_rest().until(lambda: len(pacs.images) == 12)
    sent = [(one.SeriesNumber % 1000, one.PatientID) for one in served.at_rest().pacs.images]
    expected = [(number, "SIMULATED") for number in (3, 4, 6, 8)] + [(5, "RIGHT"), (9, "RIGHT")]
    assert Counter(sent) == dict.fromkeys(expected, 2)
    assert (sorted(served.denoised()), alerts()) == ([6, 8, 9], [("held", 9), ("stale", 2)])
    receipts = {one["series_uid"] for one in before["deliveries"] if one["state"] == "delivered"}
    assert receipts < {one["series_uid"] for one in served.status()["deliveries"]}

    first = [file for file in served.spooled() if pydicom.dcmread(file).SeriesNumber == 1]
    served.send(first)
    served.at_rest().stop()
    shutil.rmtree(served.folder / "state")
    served.start(rules, backfill={}).at_rest()
    assert (len(pacs.images), alerts()) == (12, [("held", 9), ("stale", 2)])
