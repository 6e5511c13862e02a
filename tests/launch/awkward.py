"""Toy pipelines that use the disk in ways that matter to the platform."""

import mmap
import os
import resource
import tempfile

from toy import Toy

from trocar_trainables import DiskUse
from trocar_trainables.stages import stage


class Sized(Toy):
    """Tells its disk use: one stage that all trials share, and one for each `x`."""

    @classmethod
    def disk_use(cls, params, context):
        return DiskUse(params.ballast, {"frames": 10**9, f"features {params.x}": 10**6})


class Mapping(Toy):
    """Fills a sparse file through a memory map, where a full disk raises SIGBUS."""

    def step(self):
        with (self.context.cache / "frames").open("w+b") as file:
            file.truncate(self.params.ballast)
            mmap.mmap(file.fileno(), 0).write(b"x" * self.params.ballast)
        return super().step()


class Secretive(Toy):
    """Saves a file that only its owner can read, as safetensors does."""

    def step(self):
        stage(self.context.cache, "private", 0, self.save)
        return super().step()

    def save(self, directory):
        super().save(directory)
        os.close(tempfile.mkstemp(dir=directory)[0])


class Fetching(Toy):
    """Fails where `x` is 0, with an error that quotes a signed address."""

    def step(self):
        if not self.params.x:
            raise OSError("cannot fetch https://store.invalid/weights?sig=hunter2")
        return super().step()


class Allocating(Toy):
    """Its cost is the page faults of allocating again what it has just freed."""

    def step(self):
        for _ in range(2):
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            bytearray(50 << 20)
        faults = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before
        return super().step() | {"val/cost": faults}
