"""The steps at which a job reports, evaluates and saves."""

from typing import NamedTuple

from netconf.config.section import Section


class Periodic(NamedTuple):
    every: int  # 0 for never
    after: int = 0

    @staticmethod
    def of(job: Section, event: str) -> "Periodic":
        return Periodic(getattr(job, f"{event}_freq"), getattr(job, f"{event}_after"))

    def fires(self, step: int) -> bool:
        return self.every > 0 and step >= self.after and (step - self.after) % self.every == 0

    def count_before(self, step: int) -> int:
        return len(range(self.after, step, self.every)) if self.every else 0
