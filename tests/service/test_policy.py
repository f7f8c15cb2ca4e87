"""The policy alone, between a model of its senders, its engine and its PACS, in any order."""

import random
from collections import Counter, defaultdict
from itertools import count

import pytest
from upath import UPath

from quietct import InputError
from quietct_actors.service.state import events as e
from quietct_actors.service.state import machine
from quietct_actors.service.state.alerts import all_alerts
from quietct_actors.service.state.journal import Entry, Journal, apply, next_page, parse, replay
from quietct_actors.service.state.policy import step
from quietct_actors.service.state.series import Export, Labels, Series, Signature, Stack

SLICES = 4
# A key is a scan and the patient that it was sent under. Patient C comes with new UIDs.
KEYS = ["1A", "1B", "1C", "2A"]
IMAGES = [range(SLICES)] * 3 + [range(2), range(2, SLICES), range(3), range(1, 2)]
ENDINGS = ["release"] * 4 + ["stay", "abort", "die inside", "refused"]
ANSWERS = ["taken"] * 4 + ["passing", "refused"]


class World:
    """It keeps its own account of who arrived last and of what is cut, to judge the policy by."""

    def __init__(self):
        self.states, self.lines, self.clock, self.strength = {}, [], count(1), 1
        self.waits, self.jobs, self.sends, self.open = {}, {}, {}, {}
        self.files, self.pacs = defaultdict(set), Counter()
        self.last, self.lost, self.broken_off = {}, defaultdict(set), {}

    def get(self, key):
        return self.states.get(key) or Series(key)

    def report(self, key, event):
        entry = Entry(next(self.clock), key, event)
        self.lines.append(entry.to_json())
        for series, actions in apply(entry, self.get):
            self.states[series.key] = series
            for action in actions:
                if isinstance(action, e.Wait):
                    self.waits[series.key] = True
                elif isinstance(action, e.Denoise):
                    result = series.version(action.identity).results
                    (job,) = {one.job for one in result if one.queued and one.slot == action.slot}
                    self.jobs[job] = series.key, action.identity
                elif isinstance(action, e.Send):
                    self.sends[action.name] = series.key

    def arrive(self, key, image, source, association=""):
        twins = [k for k, has in self.files.items() if k != key and k[0] == key[0] and image in has]
        labels = Labels("study", key if key[1] == "C" else key[0], 1, key[1])
        is_new = image not in self.files[key]
        self.files[key].add(image)
        self.last[key] = next(self.clock)
        self.report(key, e.Arrived(source, "", labels, None, is_new, tuple(twins), association))
        return is_new

    def is_corrected(self, key):
        return any(
            other[0] == key[0] and at > self.last[key] and self.files[other] & self.files[key]
            for other, at in self.last.items()
        )

    def send(self, key, images, ending):
        association = str(next(self.clock))
        lost = images[-1] if ending in ("die inside", "refused") else None
        new = [self.arrive(key, one, "dicom", association) for one in images if one != lost]
        if lost is not None:
            self.lost[key].add(lost)
            self.report(key, e.Missed("", str(lost)))
        if new:
            self.open[association] = key, new
        if new and ending != "stay":
            self.close(association, ending in ("release", "refused"))

    def close(self, association, finished):
        key, new = self.open.pop(association)
        if not finished and any(new):
            self.broken_off[key] = next(self.clock)
        came_back = finished and int(association) > self.broken_off.get(key, 0)
        if came_back and (any(new) or len(new) == len(self.files[key])):
            self.broken_off.pop(key, None)
        if finished is not None:
            self.report(key, e.Disconnected(association, finished, len(self.files[key])))

    def hang_up(self, finished):
        self.close(min(self.open), finished)

    def copy_to_the_folder(self, key, images):
        for image in images:
            self.arrive(key, image, "folder")

    def settle(self, pick):
        del self.waits[key := _one_of(self.waits, pick)]
        series, has = self.get(key), sorted(self.files[key])
        identity = f"{key}{has}"
        stack = Stack(identity, frozenset(map(str, has)), f"{key[0]}{has}")
        found = e.Found(stack, Signature(identity), f"{identity} at {self.strength}", ("pacs",))
        has_gap = bool(has) and has[-1] - has[0] >= len(has)
        lacks = not series.missed <= stack.images
        self.report(key, e.Settled(series.turn, (found,) * bool(has), (), has_gap, lacks))

    def denoise(self, pick, fails):
        key, identity = self.jobs.pop(job := _one_of(self.jobs, pick))
        export = Export(job, 1001, identity.count(",") + 1)
        event = (
            e.Failed(job, identity, "crash") if fails else e.Denoised(job, job, identity, export)
        )
        self.report(key, event)

    def deliver_an_image(self, pick, answer):
        key = self.sends.pop(name := _one_of(self.sends, pick))
        if (name, "pacs") not in self.get(key).sendable():
            return
        delivery = self.get(key).named(name)[1].deliveries["pacs"]
        if answer != "taken":
            self.report(key, e.NotSent(name, "pacs", answer, "no"))
            return
        assert not self.is_corrected(key), "sent for a patient whom a later arrival corrected"
        if not delivery.begun:
            assert key not in self.broken_off, "sent although its sender broke off"
            assert self.lost[key] <= self.files[key], "sent without an image that was lost"
            assert all(key != one for one, _ in self.open.values()), "sent while it was arriving"
            assert name.startswith(f"{key}{sorted(self.files[key])}"), "sent without all that came"
        self.pacs[name, delivery.sent] += 1
        self.sends[name] = key
        self.report(key, e.Sent(name, "pacs", delivery.sent + 1))

    def let_it_work(self):
        while self.waits or self.jobs:
            self.settle(0) if self.waits else self.denoise(0, False)

    def restart(self, loses_index, strength, backfill):
        for association in list(self.open):
            self.close(association, None)
        self.strength, self.waits, self.jobs, self.sends = strength, {}, {}, {}
        if loses_index:
            self.check_replay()
        for key in list(self.states):
            if loses_index and self.files[key]:
                self.report(key, e.Changed(""))
            if backfill:
                self.report(key, e.Redo())
            if "under way" in dict(machine.tags_of(self.get(key))):
                self.report(key, e.Restarted())

    def dismiss(self, key):
        for alert in all_alerts(self.get(key)):
            if alert.kind != "parked":
                self.report(key, e.Dismiss(alert.name))

    def check_replay(self):
        assert replay(map(parse, self.lines)) == self.states

    def come_to_rest(self):
        while self.open:
            self.hang_up(True)
        self.let_it_work()
        while self.sends:
            self.deliver_an_image(0, "taken")
        self.check_replay()
        assert set(self.pacs.values()) <= {1}, "an image was sent twice"
        for key, has in self.files.items():
            series, whole = self.get(key), f"{key}{sorted(has)}"
            is_delivered = any(n.startswith(whole) and i == len(has) - 1 for n, i in self.pacs)
            alerts = {(alert.kind, alert.name) for alert in all_alerts(series)}
            assert not series.is_busy
            assert not has or is_delivered or any(name.startswith(whole) for _, name in alerts)
            for name in {name for name, _ in self.pacs if name.startswith(key)}:
                if self.is_corrected(key):
                    assert ("stale", name) in alerts
                elif is_delivered and not name.startswith(whole):
                    assert ("stale", name) in alerts or series.is_corrected


def _one_of(choices, pick):
    return sorted(choices)[pick % len(choices)]


def test_any_order_of_events():
    for seed in range(150):
        live_through(seed)


def live_through(seed):
    world, chance = World(), random.Random(seed)
    one_of, keys = chance.choice, KEYS[: chance.randint(1, len(KEYS))]
    for _ in range(chance.randint(5, 40)):
        pick, yes = chance.randrange(6), [chance.random() < 0.3 for _ in range(2)]
        steps = [(world.send, one_of(keys), one_of(IMAGES), one_of(ENDINGS))] * 3
        steps += [(world.copy_to_the_folder, one_of(keys), one_of(IMAGES))]
        steps += [(world.restart, yes[0], one_of([1, 2]), yes[1]), (world.dismiss, one_of(keys))]
        steps += [(world.let_it_work,)] * 2 + [(world.hang_up, not yes[0])] * bool(world.open)
        steps += [(world.settle, pick)] * 3 * bool(world.waits)
        steps += [(world.denoise, pick, all(yes))] * 3 * bool(world.jobs)
        steps += [(world.deliver_an_image, pick, one_of(ANSWERS))] * 20 * bool(world.sends)
        act, *arguments = one_of(steps)
        act(*arguments)
    world.come_to_rest()


def test_a_parked_result_is_tried_again_ever_more_slowly():
    (world := World()).send("1A", range(SLICES), "release")
    world.let_it_work()
    (name,), series, delays = world.sends, world.get("1A"), []
    for _ in range(10):
        series, actions = step(series, e.NotSent(name, "pacs", "refused", "0110"), 0)
        delays += (one.after_s for one in actions if isinstance(one, e.Send))
    assert delays == [1, 2, 4, 8, 30, 60, 300, 900, 3600, 3600]


@pytest.fixture
def journal(tmp_path):
    (folder := UPath(tmp_path / "events")).mkdir()
    Journal(folder).write(next_page("", "snapshots"), [])
    return Journal(folder)


def test_the_index_and_the_journal_agree_through_merges_faults_and_losses(
    journal, tmp_path, monkeypatch
):
    def lands_and_fails(self, page, lines, write=Journal.write):
        write(self, page, lines)
        raise OSError

    monkeypatch.setattr(machine, "MOST_EVENT_PAGES", 3)
    running = machine.Machine(journal, file := tmp_path / "index")
    for turn in range(40):
        key, labels = str(turn % 5), Labels(series_uid="1", patient=str(turn % 5))
        running.report(key, e.Arrived("folder", "/in/\udcff", labels, twins=(str(turn % 3),)))
        if turn % 4 == 1:
            with monkeypatch.context() as patch, pytest.raises(OSError):  # noqa: PT011, PT012
                patch.setattr(Journal, "write", lands_and_fails)
                running.flush()
        elif turn % 7:
            running.flush()
        if turn % 3 == 0:
            running.close()
            running = machine.Machine(journal, file)
    running.flush()
    states = {key: running.get(key) for key in running.keys("series")}
    assert [series.turn for series in states.values()] == [8] * 5
    assert (journal.states(), len(journal.pages()) < 15) == ((states, []), True)
    running.close()
    file.write_bytes(b"damaged" * 1000)
    assert {key: machine.Machine(journal, file).get(key) for key in states} == states


def test_no_line_is_dropped_in_silence(journal, tmp_path, monkeypatch, caplog):
    line = Entry(1, "key", e.Changed("/in")).to_json()
    newer = line.replace('"root"', '"shade":1,"root"').replace('"at"', '"by":2,"at"')
    journal.write(next_page(journal.pages()[-1], "events"), [newer, line[:30]])
    monkeypatch.setattr(machine, "MOST_EVENT_PAGES", 1)
    running = machine.Machine(journal, tmp_path / "index")
    assert running.get("key").root == "/in"
    assert all(words in caplog.text for words in ("shade", "by", "cannot be read"))
    running.report("key", e.Redo())
    running.flush()
    assert journal.states()[1] == [line[:30]]
    journal.write(next_page(journal.pages()[-1], "events"), [line.replace(":2,", ":3,")])
    with pytest.raises(InputError, match="upgrade quietct"):
        journal.states()
