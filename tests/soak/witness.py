"""Pinned entries of the system daemon that no fault touches, and that must therefore all stay."""

from pathlib import Path

from machine import WITNESS_UID, Failure, make_home

ENTRIES = 10
RECORDS = {"index": "index", "index-wal": "index", "entries": "journal"}


class Witness:
    def __init__(self, site):
        """Call it while no client runs."""
        self.site, self.home = site, make_home(WITNESS_UID, "witness")
        self.damaged, self.checks = set(), 0
        self.repair()
        before = self.all_blobs()
        if (answers := self.ask("new-witness")) != ["miss"] * ENTRIES:
            raise Failure(f"the witness expected each to be a miss, and got {answers}")
        self.run("kiln", "pin", "--tag", "witness")
        self.blobs = self.all_blobs() - before

    def all_blobs(self):
        return set(self.site.system.store.glob("blobs/*/*"))

    def run(self, *words):
        command = ("env", "-C", self.home, "KILN_TAG=witness", *words)
        text, status = self.site.system.command(*command, uid=WITNESS_UID)
        if status != 0:
            raise Failure(f"the witness could not run {words}: {text}")
        return text

    def ask(self, kind):
        return self.run(Path("prefix/bin/soak-client").absolute(), kind, "0").split()

    def repair(self):
        verify = ("kiln", "verify", "--repair")
        self.site.wait_until("a repair ends", lambda: self.site.system.command(*verify)[1] == 0)
        self.damaged.clear()

    def check(self):
        """Entries miss for a while after a fault has failed a rebuild of the index. A lost one
        stays lost, since the witness builds nothing."""
        self.site.wait_until(
            "the witness has all its entries", lambda: self.ask("witness") == ["hit"] * ENTRIES
        )
        self.checks += 1

    def allows_damage(self, path):
        """The journal and the index are each other's copy, so one is repaired before the other
        is damaged."""
        if record := RECORDS.get(path.name):
            if self.damaged - {record}:
                self.check()
                self.repair()
            self.damaged.add(record)
        return path not in self.blobs
